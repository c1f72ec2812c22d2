// Boxes over a picture. A tile has its own box and those that it touches, and the enlarged view has all.
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

const touches = (a, b) => [0, 1].every((axis) => a[axis] < b[axis] + b[axis + 2] && b[axis] < a[axis] + a[axis + 2]);

const ZOOM = 3;

function toggleZoom(canvas, width, height, event) {
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(canvas.getScreenCTM().inverse());
  const start = (centre, size) => Math.max(0, Math.min(centre - size / ZOOM / 2, size - size / ZOOM));
  const zoomed = [start(at.x, width), start(at.y, height), width / ZOOM, height / ZOOM];
  canvas.setAttribute("viewBox", (canvas.classList.toggle("zoomed") ? zoomed : [0, 0, width, height]).join(" "));
}

function withBoxes(item, preview, isLarge) {
  if (!items.drawn || !preview) return null;
  const [[width, height], boxes] = items.drawn[items.parts?.[item][0] ?? item];
  const [own, letter] = [boxes[items.focus?.[item]], Math.max(width, height) / 36];
  const canvas = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The photo, with its boxes" });
  canvas.append(shape("image", { href: preview[0], width, height, preserveAspectRatio: "none" }));
  canvas.style.setProperty("--zoomed-letter", `${letter / ZOOM}px`);
  if (isLarge) canvas.onclick = (event) => toggleZoom(canvas, width, height, event);
  for (const box of [...boxes.filter((one) => one !== own), ...(own ? [own] : [])]) {
    const [[x, y, across, down, tone, caption], isNear] = [box, !own || touches(own, box) || box === own];
    if (!isNear && !isLarge) continue;
    const [, stroke, isDashed] = items.tones[tone];
    const line = { stroke, "stroke-width": box === own ? 3.5 : isLarge ? 1.5 : 1, "stroke-dasharray": isDashed ? "5 3" : "none" };
    canvas.append(shape("rect", { x, y, width: across, height: down, ...line }, shape("title", {}, caption)));
    if (!isLarge || !isNear) continue;
    const top = isDashed ? Math.min(y + down + letter, height - letter / 3) : Math.max(y - letter / 3, letter);
    canvas.append(shape("text", { x: Math.max(x, 0), y: top, fill: stroke, "font-size": letter, "stroke-width": letter / 4 }, caption));
  }
  return canvas;
}

function showLegend() {
  $("legend").hidden = !items.tones;
  for (const [meaning, colour, isDashed] of items.tones ?? []) {
    const swatch = element("i", {});
    swatch.style.border = `3px ${isDashed ? "dashed" : "solid"} ${colour}`;
    if (items.painted) swatch.style.cssText = `background: ${colour}; border: 1px solid grey`;
    $("legend").append(element("span", {}, swatch, meaning));
  }
}
