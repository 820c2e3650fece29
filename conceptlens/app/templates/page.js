// The browser's half of panels.py.
window.lens = (() => {
  const panels = {};
  const panel = (name) => (panels[name] ??= {});
  const digest = (values) => JSON.stringify(values, (_, value) => value?.path ?? value);
  const PHOTO = /\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|hei[cf]|avif)$/i;

  // A browser may deny storage to a framed page.
  const keep = (key, value) => { try { sessionStorage.setItem(`lens ${key}`, JSON.stringify(value)); } catch {} };
  const kept = (key) => { try { return JSON.parse(sessionStorage.getItem(`lens ${key}`)); } catch {} };

  function say(block, text) {
    block.querySelector(":scope > .status")?.remove();
    if (!text) return;
    block.prepend(Object.assign(document.createElement("p"), {className: "status", role: "status", textContent: text}));
  }

  function compare(name, values) {
    const block = document.getElementById(name), {shown} = panel(name);
    const stale = Boolean(shown && shown !== digest(values) && block.querySelector(".downloads"));
    if (stale === block.hasAttribute("data-stale")) return;
    block.toggleAttribute("data-stale", stale);
    say(block, stale && "Out of date: this answers the earlier input.");
  }

  // Gradio's own button clears the photo, and it drops other files without a word.
  addEventListener("click", (event) => {
    const block = event.target.closest?.('button[aria-label="Upload file"]')?.closest(".photo");
    if (!block) return;
    event.stopPropagation();
    block.querySelector("input[type=file]").click();
  }, true);
  for (const kind of ["change", "drop"]) addEventListener(kind, (event) => {
    const block = event.target.closest?.(".photo"), files = [...(event.dataTransfer ?? event.target).files ?? []];
    if (!block) return;
    const other = files.find((file) => !file.type.startsWith("image/") && !PHOTO.test(file.name));
    say(block, other && `“${other.name}” is not a photo. Upload a JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF.`);
    if (!other) return;
    event.preventDefault();
    event.stopPropagation();
    if (kind === "change") event.target.value = "";
  }, true);

  return {
    keep,
    tab: kept("tab"),
    attach(element, trigger, events) {
      element.addEventListener("click", (event) => {
        const button = event.target.closest("button[data-event]");
        if (!events.includes(button?.dataset.event)) return;
        const box = button.getBoundingClientRect(), pointed = event.detail > 0;
        const [x, y] = pointed ? [(event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height] : [0.5, 0.5];
        this.click = {...button.dataset, x, y};
        panel(element.closest(".answer").id).anchor = button.id && {id: button.id, top: box.top};
        trigger(button.dataset.event, this.click);
      });
      setTimeout(() => trigger("opened"));
    },
    restored(name, values) {
      const earlier = panel(name).open ? null : kept(name);
      panel(name).open = true;
      // Writing `values` back would erase what has been typed since they were read.
      const differs = (at) => earlier?.length === values.length && digest(earlier[at]) !== digest(values[at]);
      return values.map((_, at) => (differs(at) ? earlier[at] : {__type__: "update"}));
    },
    edited(name, values) {
      if (!panel(name).open) return;
      keep(name, values);
      if (!panel(name).anchor) compare(name, values);  // a click in the answer brings the next one
    },
    asked(name, values, scroll) {
      Object.assign(panel(name), {asked: digest(values), scroll});
      keep(name, values);
      return values;
    },
    answered(name, values) {
      const state = panel(name), {anchor, scroll} = state;
      Object.assign(state, {shown: state.asked, anchor: null});
      requestAnimationFrame(() => {
        compare(name, values);
        const block = document.getElementById(name), button = anchor && document.getElementById(anchor.id);
        const {top} = block.getBoundingClientRect();
        if (button) {
          button.focus({preventScroll: true});
          scrollBy(0, button.getBoundingClientRect().top - anchor.top);
        } else if (scroll && (top < 0 || top > innerHeight / 2)) block.scrollIntoView();
      });
    },
    save(file) {
      Object.assign(document.createElement("a"), {href: file.url, download: file.orig_name}).click();
    },
  };
})();
