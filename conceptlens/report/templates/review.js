const REJECT = "reject", main = document.querySelector("main"), key = `conceptlens review ${main.dataset.key}`;
const all = (selector, within = main) => [...within.querySelectorAll(selector)];
// A frame in a notebook or in the app has no storage, and then a reload loses the answers.
const stored = (use) => { try { return use(localStorage); } catch { return null; } };
const {photos, words, columns: given} = JSON.parse(main.dataset.state);
const columns = (JSON.parse(stored((storage) => storage.getItem(key))) ?? given)
  .map((column) => ({...column, said: new Map(column.said)}));
const tabs = all("nav button"), figures = all(".asked figure"), visuals = all(".visual");
let current = 0;

const isAnswered = (column) => photos.some((photo) => column.said.has(photo));

function show() {
  tabs.forEach((tab, at) => {
    tab.setAttribute("aria-current", at === current);
    tab.classList.toggle("done", isAnswered(columns[at]));
  });
  if (words) main.querySelector("#question").textContent = columns[current].concept;
  figures.forEach((figure, at) => {
    const column = columns[current], said = column.said.get(photos[at]);
    const skipped = said === undefined && (isAnswered(column) || column.skipped?.includes(at));
    figure.querySelector(".pick").setAttribute("aria-pressed", said === true);
    figure.classList.toggle("skipped", Boolean(skipped));
    figure.querySelector("figcaption").textContent = skipped ? "cannot tell" : said ? "yes" : said === false ? "no" : "\u00a0";
  });
  visuals.forEach((visual, at) => {
    const column = columns[words + at], rejected = column.name.toLowerCase() === REJECT;
    const [name, reject] = all("input", visual);
    visual.classList.toggle("rejected", rejected);
    reject.checked = name.disabled = rejected;
    if (!rejected && name !== document.activeElement) name.value = column.name;
    for (const crop of all(".pick", visual)) crop.setAttribute("aria-pressed", column.said.get(crop.dataset.photo) === false);
  });
}

function on(element, change, event = "click") {
  element?.addEventListener(event, () => {
    change();
    show();
    stored((storage) => storage.setItem(key, JSON.stringify(columns.map((column) => ({...column, said: [...column.said]})))));
  });
}

function sayNoToOthers(column) {
  photos.forEach((photo, at) => column.said.has(photo) || column.skipped?.includes(at) || column.said.set(photo, false));
}

tabs.forEach((tab, at) => on(tab, () => { current = at; }));
figures.forEach((figure, at) => {
  on(figure.querySelector(".pick"), () => {
    const column = columns[current];
    column.said.set(photos[at], !column.said.get(photos[at]));
    sayNoToOthers(column);
  });
  on(figure.querySelector(".skip"), () => {
    const column = columns[current];
    column.said.delete(photos[at]);
    column.skipped = [...column.skipped ?? [], at];
  });
});
for (const [id, answers] of [["#none", true], ["#clear", false]]) {
  on(main.querySelector(id), () => {
    const column = columns[current];
    for (const photo of photos) column.said.delete(photo);
    if (answers) sayNoToOthers(column);
    else column.skipped = [];
  });
}
on(main.querySelector("#next"), () => {
  current = (current + 1) % words;
  main.querySelector("nav").scrollIntoView();
});
visuals.forEach((visual, at) => {
  const column = columns[words + at], crops = all(".pick", visual), [name, reject] = all("input", visual);
  on(name, () => { column.name = name.value.trim(); }, "input");
  on(reject, () => { column.name = reject.checked ? REJECT : name.value.trim(); }, "change");
  for (const crop of crops) {
    on(crop, () => {
      const shown = crops.map((each) => each.dataset.photo);
      column.said.set(crop.dataset.photo, column.said.get(crop.dataset.photo) === false);
      const anyWrong = shown.some((photo) => column.said.get(photo) === false);
      for (const photo of shown) anyWrong ? column.said.has(photo) || column.said.set(photo, true) : column.said.delete(photo);
    });
  }
});

function table() {
  // As the package writes a cell: text that a spreadsheet would run gets an apostrophe.
  const cell = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const heading = ({concept, id, name}) => concept + (id ? ` #${id}` : "") + (name ? ` = ${name}` : "");
  const names = new Set([...photos, ...columns.flatMap((column) => [...column.said.keys()])]);
  const rows = [...names].map((photo) => [cell(photo), ...columns.map(({said}) => said.has(photo) ? Number(said.get(photo)) : "")]);
  return [["image", ...columns.map(heading).map(cell)], ...rows].map((row) => `${row.join(",")}\r\n`).join("");
}

for (const button of all(".download")) {
  button.addEventListener("click", () => {
    const text = table(), mark = /[^\0-\x7f]/.test(text) ? "\ufeff" : "";  // by which Excel knows UTF-8
    const href = URL.createObjectURL(new Blob([mark, text], {type: "text/csv"}));
    Object.assign(document.createElement("a"), {href, download: "answers.csv"}).click();
  });
}
show();
