"""What a user does on the playground's panels."""

REMOTE_HOST = "router.internal"  # the browser finds it on loopback, but does not trust it as such


def open_tab(page, name):
    page.get_by_role("link", name=name).click()


def send(page, model, text):
    """Sends a chat message, and gives its timeline."""
    page.locator("#chat-model").select_option(model)
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")
    return page.locator("#requests > li").first


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
