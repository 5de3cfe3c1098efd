// Builds elements and patches them into the page. A string only ever becomes a text node.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | (() => void)>} Attributes */

const SVG_TAGS = new Set(["svg", "g", "path", "line", "text", "title"]);

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => (child ? [child] : []));

/** @param {string} tag With any classes, as in `p.muted`. @param {Attributes} attributes @param {Child[]} children */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = SVG_TAGS.has(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = value;
    else if (value !== false) element.setAttribute(key, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Makes `parent` hold the like of `children`. It keeps the nodes that match by tag and `data-key`, and with them
 * the focus, the selection and the scroll position.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.get(identity(node))?.push(node)) spare.set(identity(node), [node]);
  }
  const nodes = present(children).map((child) => {
    const wanted = typeof child === "string" ? new Text(child) : child;
    const kept = spare.get(identity(wanted))?.shift();
    return kept ? update(kept, wanted) : wanted;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving a node drops its focus, so the others move around that one.
  let next = null;
  for (const node of nodes.reverse()) {
    const isPlaced = node.parentNode === parent && (node.nextSibling === next || node.contains(document.activeElement));
    if (!isPlaced) parent.insertBefore(node, next);
    next = node;
  }
}

/** @param {Node} kept @param {Node} wanted */
function update(kept, wanted) {
  if (kept instanceof Element && wanted instanceof Element) {
    for (const name of kept.getAttributeNames()) if (!wanted.hasAttribute(name)) kept.removeAttribute(name);
    for (const { name, value } of wanted.attributes) if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
    if (kept instanceof HTMLElement && wanted instanceof HTMLElement) kept.onclick = wanted.onclick;
    patch(kept, ...wanted.childNodes);
  } else if (kept.nodeValue !== wanted.nodeValue) {
    kept.nodeValue = wanted.nodeValue;
  }
  return kept;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {string} id */
export const dialogById = (id) => /** @type {HTMLDialogElement} */ (byId(id));
