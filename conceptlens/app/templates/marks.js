// The Teach tab's marks, which stay in the visitor's browser. It extends page.js.
(() => {
  const STEPS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
  const tidy = (name) => name.trim().replace(/\s+/g, " ");
  const alike = (first, second) => tidy(first).toLowerCase() === tidy(second).toLowerCase();
  const within = (share) => Math.min(1, Math.max(0, share));

  // The arrow keys move a cross over a photo, and Enter marks its place.
  addEventListener("keydown", (event) => {
    const {dataset, style} = event.target, step = STEPS[event.key];
    if (!step || dataset?.action !== "add") return;
    event.preventDefault();
    ["x", "y"].forEach((axis, at) => {
      dataset[axis] = within(Number(dataset[axis]) + step[at] * (event.shiftKey ? 0.1 : 0.02));
      style.setProperty(`--${axis}`, `${100 * dataset[axis]}%`);
    });
  });

  // The part's name and the marks after the last click. A mark is known by its place, as its number may be out of date.
  lens.marked = (part, text) => {
    const {action, photo, name, value} = lens.click, x = Number(lens.click.x), y = Number(lens.click.y);
    let marks = JSON.parse(text);
    if (action === "add") marks.push({photo, concept: tidy(part) || "part", x: within(x), y: within(y)});
    if (action === "remove") marks = marks.filter((mark) => mark.photo !== photo || mark.x !== x || mark.y !== y);
    if (action === "clear") marks = [];
    if (action === "rename" && tidy(value)) {
      marks = marks.map((mark) => (alike(mark.concept, name) ? {...mark, concept: tidy(value)} : mark));
      if (alike(part, name)) part = tidy(value);
    }
    return [part, JSON.stringify(marks)];
  };
})();
