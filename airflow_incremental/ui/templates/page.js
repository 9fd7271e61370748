// The page is complete without this. It follows Airflow's theme and time zone, and leads out of Airflow's frame.
"use strict";

const root = document.documentElement;
const airflow = window.frameElement ? window.parent : null;

function followTheme() {
  const chosen = localStorage.getItem("theme");
  const isDark = airflow
    ? airflow.document.documentElement.classList.contains("dark")
    : chosen === "dark" || (chosen !== "light" && matchMedia("(prefers-color-scheme: dark)").matches);
  root.dataset.theme = isDark ? "dark" : "light";
}

function followTimeZone() {
  const timeZone = JSON.parse(localStorage.getItem("timezone")) ?? undefined;
  // Sweden writes dates as Airflow does.
  const format = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium", timeZone });
  for (const time of document.querySelectorAll("time")) {
    time.title = time.dateTime;
    time.textContent = format.format(new Date(time.dateTime));
  }
}

// A link in the frame cannot load another page into the window, so Airflow's router is told of the new address.
function showInAirflow(href) {
  airflow.history.pushState({ idx: (airflow.history.state?.idx ?? 0) + 1 }, "", href);
  airflow.dispatchEvent(new PopStateEvent("popstate", { state: airflow.history.state }));
}

async function inAirflow(selector) {
  for (let tries = 0; tries < 600; tries++) {
    const element = airflow.document.querySelector(selector);
    if (element) return element;
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  throw new Error(`Airflow shows no ${selector}`);
}

// Opens and fills the dialog. Starting the run is left to the user.
async function offerRebuild(taskId) {
  (await inAirflow("[data-testid=trigger-dag-button]")).click();
  const field = await inAirflow("#element_full_refresh_models");
  // Airflow 3.2 folds the section, whose button heeds a click only while it has the focus.
  const section = field.closest("[data-part=item]")?.querySelector("[data-part=item-trigger][aria-expanded=false]");
  section?.focus();
  section?.click();
  // React ignores a value that is assigned in the ordinary way.
  Object.getOwnPropertyDescriptor(airflow.HTMLTextAreaElement.prototype, "value").set.call(field, taskId);
  field.dispatchEvent(new Event("input", { bubbles: true }));
  field.dispatchEvent(new FocusEvent("focusout", { bubbles: true }));
}

function onClick(event) {
  const link = event.target.closest("a");
  const target = link?.getAttribute("href") ?? "";
  if (target.startsWith("#run-")) document.querySelector(target).open = true;
  if (!airflow || !link?.hasAttribute("data-airflow") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.dataset.rebuild && airflow.location.pathname === link.pathname) offerRebuild(link.dataset.rebuild);
  else showInAirflow(link.href);
}

followTheme();
root.classList.toggle("framed", airflow !== null);
if (airflow) new MutationObserver(followTheme).observe(airflow.document.documentElement, { attributeFilter: ["class"] });
addEventListener("click", onClick);
addEventListener("storage", followTimeZone);
addEventListener("DOMContentLoaded", () => {
  const rebuild = document.querySelector("[data-rebuild]");
  if (rebuild && airflow?.location.hash === "#rebuild") {
    airflow.history.replaceState(airflow.history.state, "", airflow.location.pathname);
    offerRebuild(rebuild.dataset.rebuild);
  }
  followTimeZone();
});
