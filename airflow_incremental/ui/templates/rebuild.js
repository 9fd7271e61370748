// Opens and fills Airflow's Trigger dialog, which has no address. Starting the run is left to the user.

async function elementIn(view, selector) {
  for (let tries = 0; tries < 2400; tries++) {
    const element = view.document.querySelector(selector);
    if (element) return element;
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  throw new Error(`Airflow shows no ${selector}`);
}

async function offerRebuild(view, taskId) {
  (await elementIn(view, "[data-testid=trigger-dag-button]:enabled")).click();
  const field = await elementIn(view, "#element_full_refresh_models");
  // Airflow 3.2 folds the section, whose button heeds a click only while it has the focus.
  const section = field.closest("[data-part=item]")?.querySelector("[data-part=item-trigger][aria-expanded=false]");
  section?.focus();
  section?.click();
  // React ignores a value that is assigned in the ordinary way.
  Object.getOwnPropertyDescriptor(Object.getPrototypeOf(field), "value").set.call(field, taskId);
  field.dispatchEvent(new Event("input", { bubbles: true }));
  field.dispatchEvent(new FocusEvent("focusout", { bubbles: true }));
}
