/** Runs in the page: outlines the element under the pointer, and reports the one that is clicked. */

(() => {
  const MAX_MARKUP = 20_000;
  if (document.getElementById("rewarm-picker")) return;
  const [cover, outline] = [document.createElement("div"), document.createElement("div")];
  cover.id = "rewarm-picker";
  // The page gets no click, so not even a disabled button or a link is out of reach.
  cover.style.cssText = "all: initial; position: fixed; inset: 0; z-index: 2147483647; cursor: crosshair";
  outline.style.cssText = "all: initial; position: fixed; outline: 2px solid #c2410c; background: #c2410c22; pointer-events: none";
  cover.append(outline);
  document.documentElement.append(cover);

  /** @param {MouseEvent} event @returns {Element} */
  const under = ({ clientX, clientY }) => document.elementsFromPoint(clientX, clientY).find((each) => each !== cover) ?? document.body;
  /** @param {Element} element @returns {string} */
  const selectorOf = (element) => {
    const parent = element.parentElement;
    if (element.id || !parent) return element.id ? `#${CSS.escape(element.id)}` : element.localName;
    return `${selectorOf(parent)} > ${element.localName}:nth-child(${[...parent.children].indexOf(element) + 1})`;
  };
  /** Without scripts, or what was typed or hidden in a form. @param {Element} element @returns {string} */
  const markupOf = (element) => {
    const copy = document.implementation.createHTMLDocument().importNode(element, true);
    for (const each of [copy, ...copy.querySelectorAll("*")]) {
      if (each.matches("input:not([type=submit], [type=button])")) each.removeAttribute("value");
      if (each.matches("script, textarea")) each.replaceChildren();
      if (each.matches("meta")) each.removeAttribute("content");
    }
    return copy.outerHTML.slice(0, MAX_MARKUP).toWellFormed();
  };
  const escape = (/** @type {KeyboardEvent} */ { key }) => key === "Escape" && end();
  const end = () => (cover.remove(), removeEventListener("keydown", escape, true));
  addEventListener("keydown", escape, true);

  cover.addEventListener("mousemove", (event) => {
    const { left, top, width, height } = under(event).getBoundingClientRect();
    Object.assign(outline.style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
  });
  cover.addEventListener("click", (event) => {
    if (!event.isTrusted) return;
    event.stopPropagation();
    const element = under(event);
    const { left, top, width, height } = element.getBoundingClientRect();
    end();
    /** @type {Picked} */
    const picked = {
      // A query often holds a token.
      url: location.origin + location.pathname,
      selector: selectorOf(element),
      markup: markupOf(element),
      box: [left / innerWidth, top / innerWidth, width / innerWidth, height / innerWidth],
    };
    // The second frame is the first without the outline.
    requestAnimationFrame(() => requestAnimationFrame(() => void chrome.runtime.sendMessage(picked)));
  });
})();
