// Inside Airflow. The window's address alone says which view shows: /plugin/incremental#/dags/shop?search=orders.
// The frame loads once and then fetches each view, so Back, a reload and a login have only that address to restore.

const PAGE = new URL(root.dataset.page, location.origin).href;
// The address of the view that the window asks for, and the request that brings it.
let wanted = null;
let request = null;

// The view that a tab opens with. The frame's own address is that of an empty page, which is quick to load.
function firstView(address) {
  return new URL(address.replace(`${PAGE}frame/`, PAGE));
}

function viewInAddress() {
  const { hash } = airflow.location;
  const view = hash.startsWith("#/") ? new URL(PAGE + hash.slice(2)) : null;
  return view?.href.startsWith(PAGE) ? view : firstView(frameElement.src);
}

function addressOf(view) {
  const { pathname, search } = airflow.location;
  return `${pathname}${search}#/${view.href.slice(PAGE.length)}`;
}

function isSamePage(one, other) {
  return one.pathname === other?.pathname && one.search === other.search;
}

// A link in the frame cannot load another page into the window, so Airflow's router is told of the new address.
function showInAirflow(address) {
  const { history } = airflow;
  history.replaceState({ ...history.state, frameScroll: scrollY }, "");
  history.pushState({ idx: (history.state.idx ?? 0) + 1 }, "", address);
  airflow.dispatchEvent(new PopStateEvent("popstate", { state: history.state }));
}

function showInFrame(view) {
  if (view.href === wanted.href) load(view);
  else showInAirflow(addressOf(view));
}

function followAddress() {
  if (!airflow.location.pathname.includes("/plugin/")) return;
  // If Airflow does copy the frame's address into the window's, the view is then still named there.
  history.replaceState(null, "", location.pathname + location.search + airflow.location.hash);
  const before = wanted;
  wanted = viewInAddress();
  if (!isSamePage(wanted, before)) load(wanted);
  else if (wanted.hash !== before.hash) openRun(wanted.hash);
}

async function load(view) {
  request?.abort();
  const { signal } = (request = new AbortController());
  const main = document.querySelector("main");
  main.ariaBusy = "true";
  const text = await fetch(view, { signal }).then((response) => response.text()).catch(() => "");
  if (signal.aborted) return;
  // Anything else is an error of the network, a proxy or Airflow.
  const content = new DOMParser().parseFromString(text, "text/html").querySelector("[data-page] main");
  const wasSearching = document.activeElement.type === "search";
  main.replaceWith(content ?? document.querySelector("#unanswered").content.firstElementChild.cloneNode(true));
  if (wasSearching) {
    const box = document.querySelector("[type=search]");
    box?.focus();
    box?.setSelectionRange(box.value.length, box.value.length);
  }
  scrollTo(0, airflow.history.state?.frameScroll ?? 0);
  onView(wanted.hash);
  offerRebuildInAddress();
}

function offerRebuildInAddress() {
  const link = document.querySelector("[data-rebuild]");
  if (!link || airflow.location.hash !== "#rebuild") return;
  airflow.history.replaceState(airflow.history.state, "", airflow.location.pathname);
  offerRebuild(airflow, link.dataset.rebuild);
}

function followLink(link) {
  const href = link.getAttribute("href");
  if (link.dataset.rebuild && airflow.location.pathname === link.pathname) offerRebuild(airflow, link.dataset.rebuild);
  else if (link.hasAttribute("data-airflow")) showInAirflow(href);
  else showInFrame(new URL(href, wanted));
}

function submitInFrame(event) {
  event.preventDefault();
  const view = new URL(event.target.getAttribute("action") ?? "", wanted);
  view.search = new URLSearchParams([...new FormData(event.target, event.submitter)].filter(([, value]) => value));
  showInFrame(view);
}

function startFrame() {
  const unloaded = new AbortController();
  const { signal } = unloaded;
  addEventListener("pagehide", (event) => event.persisted || unloaded.abort());
  // On this event Airflow 3.4 copies the frame's address to its router, which some time later sends the frame there.
  const hideLoad = (event) => event.target === frameElement && event.stopPropagation();
  airflow.document.addEventListener("load", hideLoad, { capture: true, signal });
  airflow.addEventListener("popstate", followAddress, { signal });
  // Airflow's own links raise no popstate.
  airflow.navigation?.addEventListener("currententrychange", followAddress, { signal });
  addEventListener("submit", submitInFrame);
  followAddress();
}
