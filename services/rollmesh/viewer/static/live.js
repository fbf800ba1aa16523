// Fetches the page again as often as it asks, and changes only what the server changed. So what
// the reader has typed, opened, selected or scrolled stays as it is.

const main = document.querySelector("main");
const offline = document.getElementById("offline");
const sleep = (seconds) => new Promise((wake) => setTimeout(wake, seconds * 1000));

// `shown` was made from `before`, and is made to match `after`.
function update(shown, before, after) {
  if (before.isEqualNode(after)) return;
  const isSameThing = (name) => before.getAttribute(name) === after.getAttribute(name);
  const isElement = after.nodeType === Node.ELEMENT_NODE && before.nodeName === after.nodeName;
  if (!isElement || !["id", "data-key"].every(isSameThing)) {
    shown.replaceWith(document.importNode(after, true));
    return;
  }
  for (const { name } of before.attributes) if (!after.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of after.attributes) if (!isSameThing(name)) shown.setAttribute(name, value);
  const [children, old] = [[...shown.childNodes], [...before.childNodes]];
  after.childNodes.forEach((child, index) => {
    if (index < old.length) update(children[index], old[index], child);
    else shown.append(document.importNode(child, true));
  });
  for (const gone of children.slice(after.childNodes.length)) gone.remove();
}

async function fetchMain() {
  const response = await fetch(location.href).catch(() => {
    throw new Error("The viewer does not answer.");
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.getElementById("error")?.textContent ?? response.statusText);
  return page.querySelector("main");
}

async function follow() {
  let before = main.cloneNode(true);
  while (Number(main.dataset.refresh)) {
    await sleep(offline.hidden && !document.hidden ? Number(main.dataset.refresh) : 2);
    if (document.hidden) continue;
    try {
      const after = await fetchMain();
      update(main, before, after);
      before = after;
      offline.hidden = true;
    } catch (error) {
      offline.textContent = error.message;
      offline.hidden = false;
    }
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("select")) target.form.requestSubmit();
});
follow();
