const box = document.querySelector("input");
box.hidden = false;
box.addEventListener("input", () => {
  const wanted = box.value.trim().toLowerCase();
  for (const part of document.querySelectorAll("[data-names]")) {
    part.hidden = !part.dataset.names.toLowerCase().includes(wanted);
  }
});
for (const link of document.querySelectorAll(".index a")) {
  link.addEventListener("click", () => { document.querySelector(link.getAttribute("href")).open = true; });
}
