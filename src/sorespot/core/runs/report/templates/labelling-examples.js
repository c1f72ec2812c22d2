// Labelled inputs of each class: small on its button, and larger or playable in a dialog.
const EXAMPLES = new Map(page.examples);
const HEARD = page.examples.some(([, examples]) => examples[0].sound);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A spectrogram tells a person little, so clips are only in the dialog.
function thumbnailsOf(label) {
  const examples = HEARD ? [] : EXAMPLES.get(label) ?? [];
  return examples.length ? [element("span", { className: "thumbnails" }, ...examples.map(({ picture }) => element("img", { src: picture, alt: "" })))] : [];
}

function shelfOf(label, pick) {
  const shown = EXAMPLES.get(label).map(({ picture, sound }) => (
    sound ? element("audio", { src: sound, controls: true, preload: "none" }) : element("img", { src: picture, alt: `An example of ${label}` })
  ));
  const groups = element("small", {}, (GROUPS.get(label) ?? []).join(", "));
  return element("div", {}, element("button", { onclick: pick }, label), " ", groups, element("div", { className: "shelf" }, ...shown));
}
