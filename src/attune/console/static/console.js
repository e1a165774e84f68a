// Keeps the parts of a page that are marked `data-live` up to date, by loading the page again. The value is the
// seconds between two loads, or 0 for none.
import { followLogs } from "./log.js";

const AGES = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const FORMS = {
  clock: { hour: "2-digit", minute: "2-digit" },
  seconds: { timeStyle: "medium" },
  day: { weekday: "short", hour: "2-digit", minute: "2-digit" },
  full: { dateStyle: "medium", timeStyle: "medium" },
};
const formats = Object.fromEntries(Object.entries(FORMS).map(([name, form]) => [name, new Intl.DateTimeFormat([], form)]));
const liveParts = (page) => [...page.querySelectorAll("[data-live]")];
// As the server wrote them, before their times were made local.
const served = new Map(liveParts(document).map((part) => [part.id, part.outerHTML]));
let timer;
let latest = 0;

function showTimes() {
  for (const element of document.querySelectorAll("time")) {
    const moment = new Date(element.dateTime);
    const seconds = Math.max((Date.now() - moment) / 1000, 0);
    const [unit, size] = AGES.find(([, size]) => seconds >= size) ?? AGES.at(-1);
    const text = formats[element.dataset.form]?.format(moment) ?? `${Math.floor(seconds / size)} ${unit} ago`;
    if (element.textContent !== text) element.textContent = text;
    element.title = formats.full.format(moment);
  }
}

function replace(part, fresh) {
  const selection = getSelection();
  if (served.get(part.id) === fresh.outerHTML || (!selection.isCollapsed && part.contains(selection.anchorNode))) return;
  // By what it leads to, since rows move: Enter must never act on another row than the one that had the focus.
  const identity = (control) => `${control.href ?? control.form?.action} ${control.href ? "" : control.textContent}`;
  const focused = part.contains(document.activeElement) && identity(document.activeElement);
  served.set(part.id, fresh.outerHTML);
  part.replaceWith(fresh);
  if (focused) [...fresh.querySelectorAll("a, button, pre")].find((each) => identity(each) === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);
  try {
    const reply = await fetch(location.href);
    // The session has ended, or what the page shows is gone.
    if (reply.redirected || (reply.status >= 400 && reply.status < 500)) return location.reload();
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (turn !== latest) return;
    for (const fresh of liveParts(page)) replace(document.getElementById(fresh.id), fresh);
    showTimes();
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  }
  schedule();
}

function schedule() {
  const paces = liveParts(document).map((part) => Number(part.dataset.live)).filter(Boolean);
  clearTimeout(timer);
  if (paces.length && !document.hidden) timer = setTimeout(refresh, 1000 * Math.min(...paces));
}

function searchAsYouType(form) {
  let pause;
  form.addEventListener("input", () => {
    clearTimeout(pause);
    history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
    pause = setTimeout(refresh, 120);
  });
}

function offerThemes(button) {
  const isDark = () => (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  const label = () => (button.textContent = isDark() ? "Light" : "Dark");
  button.addEventListener("click", () => {
    document.documentElement.dataset.theme = localStorage.theme = isDark() ? "light" : "dark";
    label();
  });
  label();
  button.hidden = false;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  // A double click must not run an action twice.
  if (form.dataset.sent || (form.dataset.question && !confirm(form.dataset.question))) return event.preventDefault();
  if (form.method === "post") form.dataset.sent = "yes";
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.matches("[data-enter-sends]")) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "get") for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});
addEventListener("pageshow", () => document.querySelectorAll("[data-sent]").forEach((form) => delete form.dataset.sent));
document.addEventListener("visibilitychange", () => (document.hidden || !served.size ? schedule() : refresh()));
document.querySelectorAll("[data-as-you-type]").forEach(searchAsYouType);
document.querySelector("[aria-invalid]")?.focus();
offerThemes(document.getElementById("theme"));
const logs = document.getElementById("logs");
if (logs) followLogs(logs, refresh);
showTimes();
setInterval(showTimes, 5000);
schedule();
