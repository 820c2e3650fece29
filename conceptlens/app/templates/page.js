// The browser's half of panels.py.
window.lens = (() => {
  const panels = {};
  const panel = (name) => (panels[name] ??= {});
  const digest = (values) => JSON.stringify(values, (_, value) => value?.path?.split(/[\\/]/).slice(-2).join("/") ?? value);
  const FRAMES = 20;
  const PHOTO = /\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|hei[cf]|avif)$/i;

  // A browser may deny storage to a framed page.
  const keep = (key, value) => { try { sessionStorage.setItem(`lens ${key}`, JSON.stringify(value)); } catch {} };
  const kept = (key) => { try { return JSON.parse(sessionStorage.getItem(`lens ${key}`)); } catch {} };

  function say(block, text) {
    block.querySelector(":scope > .status")?.remove();
    if (!text) return;
    block.prepend(Object.assign(document.createElement("p"), {className: "status", role: "status", textContent: text}));
  }

  function answers(name, values) {
    const shown = document.querySelector(`#${name} data`)?.value;
    return !shown || digest(JSON.parse(shown)) === digest(values);
  }

  function compare(name, values) {
    const block = document.getElementById(name);
    if (!block) return;
    const stale = !answers(name, values) && Boolean(block.querySelector(".downloads"));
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

  addEventListener("click", (event) => {
    const picture = event.target.closest?.(".enlarge")?.querySelector("img");
    if (!picture) return;
    const view = Object.assign(document.createElement("dialog"), {className: "enlarged", ariaLabel: picture.alt});
    const close = Object.assign(document.createElement("button"), {textContent: "Close"});
    view.append(picture.cloneNode(), Object.assign(document.createElement("p"), {textContent: picture.alt}), close);
    view.addEventListener("click", () => view.close());
    view.addEventListener("close", () => view.remove());
    picture.closest(".answer").after(view);
    view.showModal();
  });

  // Gradio leaves these without a name.
  const NAMES = {'[id$="-photos"] .gallery-item': (at) => `Example ${at + 1}`, ".overflow-menu > button": () => "More tabs"};
  new MutationObserver(() => {
    for (const [selector, name] of Object.entries(NAMES)) for (const button of document.querySelectorAll(selector)) {
      button.ariaLabel ??= name([...button.parentElement.children].indexOf(button));
    }
  }).observe(document.documentElement, {childList: true, subtree: true});

  return {
    keep,
    tab: kept("tab"),
    attach(element, trigger, events) {
      const pressed = (control, more) => {
        if (!events.includes(control?.dataset.event)) return;
        this.click = {...control.dataset, ...more};
        panel(element.parentElement.closest(".answer").id).anchor = control.id && {id: control.id, top: control.getBoundingClientRect().top};
        trigger(control.dataset.event, this.click);
      };
      element.addEventListener("click", (event) => {
        const button = event.target.closest("button[data-event]"), box = button?.getBoundingClientRect();
        if (event.detail > 1 && button?.dataset.event === "mark") return;  // the second half of a double click
        const pointed = event.detail > 0 && button?.dataset.action === "add";
        pressed(button, pointed ? {x: (event.clientX - box.x) / box.width, y: (event.clientY - box.y) / box.height} : {});
      });
      element.addEventListener("change", ({target}) => pressed(target, {value: target.value}));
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
      panel(name).values = values;
      keep(name, values);
      if (!panel(name).anchor) compare(name, values);  // a click in the answer brings the next one
    },
    asked(name, values, scroll) {
      Object.assign(panel(name), {values, scroll});
      keep(name, values);
      return values;
    },
    async answered(name, values) {
      const state = panel(name), {anchor, scroll} = state;
      state.anchor = null;
      // Gradio draws the answer some frames after it has come.
      for (let frame = 0; frame < FRAMES && (!frame || !answers(name, values)); frame++) await new Promise(requestAnimationFrame);
      compare(name, state.values ?? values);
      const block = document.getElementById(name), button = anchor && document.getElementById(anchor.id);
      const {top} = block.getBoundingClientRect();
      if (button) {
        button.focus({preventScroll: true});
        scrollBy(0, button.getBoundingClientRect().top - anchor.top);
      } else if (scroll && (top < 0 || top > innerHeight / 2)) block.scrollIntoView();
    },
    save(file) {
      Object.assign(document.createElement("a"), {href: file.url, download: file.orig_name}).click();
    },
  };
})();
