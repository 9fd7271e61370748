// The page on its own is complete without scripts. This one follows Airflow's theme and time zone.
"use strict";

const root = document.documentElement;
// Airflow's window, if the page is in one of its frames.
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

followTheme();
root.classList.toggle("framed", airflow !== null);
if (airflow) new MutationObserver(followTheme).observe(airflow.document.documentElement, { attributeFilter: ["class"] });
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", followTheme);
addEventListener("storage", followTimeZone);
