// Measures each page in its frame, and replaces this document's text with the results as JSON.

function smallestLabel(image) {
  const holder = document.body.appendChild(document.createElement("div"));
  const source = new DOMParser().parseFromString(atob(image.src.split(",")[1]), "image/svg+xml");
  const svg = holder.appendChild(source.documentElement);
  const { width, height } = image.getBoundingClientRect();
  Object.assign(svg.style, { width: `${width}px`, height: `${height}px` });
  const sizes = [...svg.querySelectorAll("text:not(:has(tspan)), tspan")].map((text) => {
    const { a, b } = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
  });
  holder.remove();
  return Math.min(...sizes);
}

// With the box scrolled to its end: whether the first column shows, and leaves room for the rest.
function firstColumnStays(table, box) {
  box.scrollLeft = box.scrollWidth;
  const cell = table.querySelector("td").getBoundingClientRect();
  const inside = Math.abs(cell.left - box.getBoundingClientRect().left) < 3;
  box.scrollLeft = 0;
  return inside && cell.width < 0.6 * box.clientWidth;
}

function measure(element) {
  const view = element.ownerDocument.defaultView;
  let box = element;
  while (box.parentElement && view.getComputedStyle(box).overflowX === "visible") {
    box = box.parentElement;
  }
  const hint = view.getComputedStyle(element.parentElement, "::before");
  const above = element.getBoundingClientRect().top - box.getBoundingClientRect().top;
  return {
    name: element.alt || element.textContent.slice(0, 30),
    cut: box.scrollWidth > box.clientWidth,
    signed: /scroll/i.test(hint.content) && above >= parseFloat(hint.fontSize),
    label: element.alt ? smallestLabel(element) : null,
    stays: element.alt ? null : firstColumnStays(element, box),
  };
}

addEventListener("load", () => {
  const results = [...document.querySelectorAll("iframe")].map((frame) => {
    const page = frame.contentDocument;
    page.querySelectorAll("details").forEach((details) => (details.open = true));
    return {
      title: page.title,
      screen: frame.contentWindow.innerWidth,
      width: page.documentElement.scrollWidth,
      parts: [...page.querySelectorAll("img, table")].map(measure),
    };
  });
  document.body.textContent = JSON.stringify(results);
});
