// Makes `shown` look like `wanted` with the fewest changes, so that focus, selection and typed text survive.
export function morph(shown, wanted) {
  const focused = document.activeElement;
  const href = focused?.getAttribute("href");
  morphChildren(shown, wanted);
  // A row may have moved, and its link with it.
  if (href && (!focused.isConnected || focused.getAttribute("href") !== href)) {
    const links = [...shown.querySelectorAll("a")];
    links.find((link) => link.getAttribute("href") === href)?.focus({ preventScroll: true });
  }
}

function morphChildren(shown, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, index) => {
    const old = shown.childNodes[index];
    if (!old) shown.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (!old.isEqualNode(child)) morphNode(old, child);
  });
  while (shown.childNodes.length > children.length) shown.lastChild.remove();
}

function morphNode(shown, wanted) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = wanted.nodeValue;
    return;
  }
  // What is filled in elsewhere, or being chosen from, is left alone.
  const isBusy = shown === document.activeElement && shown.nodeName === "SELECT";
  if (isBusy || (shown.dataset.pod && shown.dataset.pod === wanted.dataset.pod)) return;
  for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) shown.setAttribute(name, value);
  morphChildren(shown, wanted);
}
