const box = document.querySelector("input"), note = document.getElementById("filtered");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
box.hidden = false;
box.addEventListener("input", () => {
  const wanted = box.value.trim().toLowerCase(), fits = (text) => text.toLowerCase().includes(wanted);
  const found = new Set();
  for (const part of all("[data-names]")) {
    const named = fits(part.dataset.names), listed = all(".holders li", part);
    for (const item of listed) item.hidden = !named && !fits(item.dataset.photo);
    const matching = named ? [] : listed.filter((item) => !item.hidden);
    part.hidden = !named && !matching.length;
    for (const item of matching) found.add(item.dataset.photo);
    if (matching.length) part.open = part.querySelector(".holders").open = true;
  }
  const some = all("[data-names]").some((part) => !part.hidden);
  const count = found.size ? `${found.size} of the listed photos match. ` : some ? "" : "Nothing on this page matches. ";
  note.textContent = wanted && count + note.dataset.reach;
});
for (const link of all(".index a")) {
  link.addEventListener("click", () => { document.querySelector(link.getAttribute("href")).open = true; });
}
