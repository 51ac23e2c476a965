// Builds elements and updates the page in place. A string only ever becomes a text node or an
// attribute's value, and the content policy makes the browser refuse anything else.

const HANDLERS = ["onchange", "onclick", "oninput", "onsubmit"];
const LISTS = "tbody, .rows, .actions";

// `h("a.name", { href }, "text")`. Attributes are optional. Children may be nested in arrays, and
// those that are null, undefined, false or "" are left out.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function fill(element, classes, rest) {
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name === "key") element.key = value;
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...rest.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// Makes `parent` hold `wanted`, keeping the nodes that it has where they fit, so that focus,
// selections, scrolling and open rows survive an update. A node with a `key` is only ever reused
// for that key: a button under the pointer cannot come to mean another job.
//
// `inUse` are elements that must stay. A list that has one keeps all its items in their order, and
// gains none. What stays though it is no longer wanted is marked `gone`.
export function update(parent, wanted, inUse) {
  const olds = [...parent.childNodes];
  const spare = Map.groupBy(olds, kindOf);
  const isInUse = (node) => inUse.some((element) => node.contains(element));
  const nodes = wanted.map((fresh) => {
    const old = spare.get(kindOf(fresh))?.shift();
    return old ? copy(fresh, old, inUse) : fresh;
  });
  const unwanted = [...spare.values()].flat();
  if (parent.matches(LISTS) && olds.some(isInUse)) {
    unwanted.forEach((node) => node.classList.add("gone"));
    const waiting = nodes.filter((node) => !node.isConnected).length;
    if (waiting) parent.dataset.waiting = waiting;
    return;
  }
  for (const node of unwanted) {
    if (!isInUse(node)) node.remove();
    else {
      node.classList.add("gone");
      nodes.splice(
        nodes.indexOf(olds.slice(0, olds.indexOf(node)).findLast((it) => nodes.includes(it))) + 1,
        0,
        node,
      );
    }
  }
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

const kindOf = (node) => `${node.nodeName} ${node.key ?? node.classList?.[0]}`;

function copy(fresh, old, inUse) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  if (old.type === "checkbox") [old.checked, old.indeterminate] = [fresh.checked, fresh.indeterminate];
  else if (old.nodeName === "INPUT" && old !== document.activeElement) old.value = fresh.value;
  update(old, [...fresh.childNodes], inUse);
  return old;
}
