// Links, and the address of an opened run, both inside Airflow and on the page's own.

function openRun(hash) {
  const run = document.getElementById(hash.slice(1));
  if (!run?.matches("details")) return;
  run.open = true;
  run.querySelector("summary").scrollIntoView({ block: "nearest" });
}

// Opening a run is no step to go back to, so the address is replaced.
function keepRunInAddress(hash) {
  const view = new URL(wanted ?? location);
  view.hash = hash;
  if (!airflow) return history.replaceState(history.state, "", view);
  wanted = view;
  airflow.history.replaceState(airflow.history.state, "", addressOf(view));
}

function onView(hash) {
  followTimeZone();
  openRun(hash);
  // Airflow's login refuses an address that is not its own.
  const { pathname, search, hash: view } = (airflow ?? window).location;
  const login = document.querySelector("#login");
  if (login) login.search = new URLSearchParams({ next: pathname + search + view });
}

// If only the token has expired, FAB gives a new one without a form, and then forgets the address. So try that first.
async function logIn(href) {
  const isLoggedIn = await fetch(href).then(() => fetch(`${PAGE}frame/`)).then(({ ok }) => ok, () => false);
  if (isLoggedIn) location.reload();
  // The login form is not one of the router's pages. Only a link of the window's own can lead there.
  else Object.assign((airflow ?? window).document.createElement("a"), { href }).click();
}

function onClick(event) {
  const link = event.target.closest("a[href]");
  const run = event.target.closest("summary")?.closest(".run");
  if (!link) return run && keepRunInAddress(run.open ? "" : run.id);
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const href = link.getAttribute("href");
  if (href.startsWith("#run-")) {
    keepRunInAddress(href);
    openRun(href);
  } else if (link.id === "login") logIn(href);
  else if (airflow) followLink(link);
  // This user has no tab in Airflow whose script could open the dialog, so it is done from here.
  else if (link.dataset.rebuild && link.target) offerRebuild(open(href), link.dataset.rebuild);
  else return;
  event.preventDefault();
}

addEventListener("click", onClick);
addEventListener("DOMContentLoaded", () => {
  if (airflow) startFrame();
  else if (firstView(location.href).href !== location.href) location.replace(firstView(location.href));
  else onView(location.hash);
});
