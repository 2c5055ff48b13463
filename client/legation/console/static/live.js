// Keeps the parts of a page that are marked data-live up to date. Every page also works without it.
"use strict";

const PAUSE_MS = 2000;
const isAway = "away" in document.body.dataset;
const regions = [...document.querySelectorAll("[data-live]")];
const notice = document.getElementById("notice");
const lastSent = new Map([notice, ...regions].map((region) => [region, region.innerHTML]));

function warn(text) {
  if (notice.textContent === text) return;
  const box = Object.assign(document.createElement("p"), { className: "box warning", textContent: text });
  notice.replaceChildren(box);
  lastSent.delete(notice);
}

// Takes over what has changed, and keeps the ticks and the keyboard's place.
function update(region, page) {
  const fresh = page.getElementById(region.id);
  if (!fresh || fresh.innerHTML === lastSent.get(region)) return;
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  if (focused && !focused.id) return;
  const ticked = [...region.querySelectorAll(":checked")].map((box) => box.id);
  lastSent.set(region, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  for (const box of region.querySelectorAll("[type=checkbox]")) box.checked = ticked.includes(box.id);
  if (focused) document.getElementById(focused.id)?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.status === 503) {
    if (!isAway) warn("The director is away. This page shows what was last known, and goes on once it is back.");
  } else if (isAway) {
    location.reload();
  } else if (!response.ok) {
    warn("This page is out of date. Load it again to see why.");
  } else {
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const region of [notice, ...regions]) update(region, page);
  }
}

async function keepUp() {
  if (!document.hidden) await refresh().catch(() => warn("The console has stopped. Start it again, and open its new address."));
  setTimeout(keepUp, PAUSE_MS);
}

if (isAway || regions.length) setTimeout(keepUp, PAUSE_MS);
