// What every form does: check its fields, run one job at a time, and keep the keyboard's focus.

import { byId } from "./dom.js";
import { BadField, showProblem } from "./problems.js";

/** Runs one `job(signal)` at a time for a form, and shows there why it failed. */
export function onSubmit(form, job) {
  const submit = [...form.elements].find((control) => control.type === "submit");
  const stop = form.querySelector(".stop");
  const alert = form.querySelector(".error");
  let controller = null;

  function setBusy(isBusy) {
    submit.setAttribute("aria-disabled", isBusy); // `disabled` would drop the keyboard's focus
    if (!stop) return;
    const [leaving, coming] = isBusy ? [submit, stop] : [stop, submit];
    coming.hidden = false;
    if (document.activeElement === leaving) coming.focus();
    leaving.hidden = true;
  }

  // The two buttons take turns in one place, so a double click would land once on each.
  submit.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  stop?.addEventListener("click", (event) => event.detail > 1 || controller?.abort());
  form.noValidate = true;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (controller) return;
    controller = new AbortController();
    showProblem(alert);
    try {
      checkFields(form);
      setBusy(true);
      await job(controller.signal);
    } catch (error) {
      if (!controller.signal.aborted) showProblem(alert, error);
    } finally {
      controller = null;
      setBusy(false);
    }
  });
}

/** A field with `data-missing` needs a value, and one with `data-invalid` has bounds. */
function checkFields(form) {
  for (const field of form.elements) {
    const { missing, invalid } = field.dataset;
    const message = (!field.validity.valid && invalid) || (missing && !field.value.trim() && missing);
    if (!message) continue;
    field.focus();
    throw new BadField(message);
  }
}

/** The number in a field that may be left empty. */
export const optionalNumber = (id) => (byId(id).value ? byId(id).valueAsNumber : undefined);
