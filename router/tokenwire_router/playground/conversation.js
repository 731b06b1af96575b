// A conversation on the page: its messages, and a view that follows their end.

import { element } from "./dom.js";
import { Markdown } from "./markdown.js";

const FOLLOW_WITHIN_PX = 40;

/** A list of messages. It follows its end until the user scrolls up, and again once they scroll back. */
export class Conversation {
  #list;
  #isFollowing = true;
  #scrollTop = 0;

  constructor(list) {
    this.#list = list;
    list.addEventListener("scroll", () => this.#noteScroll());
    new MutationObserver(() => this.#follow()).observe(list, { childList: true, subtree: true });
    new ResizeObserver(() => this.#follow()).observe(list); // as when its tab is shown again
  }

  addQuestion(...children) {
    [this.#isFollowing, this.#scrollTop] = [true, 0];
    return this.#list.appendChild(element("li", "user", ...children));
  }

  addReply(model) {
    return new Reply(this.#list, model);
  }

  clear() {
    this.#list.replaceChildren();
  }

  #noteScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.#list;
    if (!clientHeight) return;
    if (scrollHeight - scrollTop - clientHeight < FOLLOW_WITHIN_PX) this.#isFollowing = true;
    else if (scrollTop < this.#scrollTop) this.#isFollowing = false;
    this.#scrollTop = scrollTop;
  }

  #follow() {
    this.#noteScroll();
    if (!this.#isFollowing) return;
    this.#list.scrollTop = this.#list.scrollHeight;
    this.#scrollTop = this.#list.scrollTop;
  }
}

/** A model's message, as it is written. */
class Reply {
  text = "";
  #byline;
  #content = element("div", "content");
  #markdown = new Markdown(this.#content);
  #reasoning = null;
  #row;

  constructor(list, model) {
    this.#byline = element("p", "byline note", model);
    this.#row = list.appendChild(element("li", "assistant", this.#byline, this.#content));
    this.#row.setAttribute("aria-busy", "true");
  }

  get isEmpty() {
    return !this.#reasoning && !this.text;
  }

  add(text) {
    this.text += text;
    this.#markdown.feed(text);
  }

  addReasoning(text) {
    if (!this.#reasoning) {
      this.#reasoning = element("p", "");
      const details = element("details", "reasoning note", element("summary", "", "Reasoning"), this.#reasoning);
      this.#byline.after(Object.assign(details, { open: true }));
    }
    this.#reasoning.append(text);
  }

  /** Strikes out what follows `heard`, the start of the text. */
  cutTo(heard) {
    const unheard = element("del", "", this.text.slice(heard.length));
    this.#content.replaceChildren(element("p", "", heard, unheard));
  }

  remark(text) {
    this.#row.append(element("p", "remark note", text));
  }

  finish() {
    this.#markdown.endLine();
    this.#row.setAttribute("aria-busy", "false");
  }

  remove() {
    this.#row.remove();
  }
}
