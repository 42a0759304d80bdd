// Signing in and out, and saying truthfully what became of a link or a key.

import { isFromLink, setToken, token, useLink } from "./api.js";
import { withdrawCalls } from "./calls.js";
import { notify } from "./dialogs.js";
import { find } from "./dom.js";

/** @import { Link } from "./link.js" */
/** @import { You } from "./types.js" */

const form = find("#sign-in", HTMLFormElement);
const key = find("#key", HTMLInputElement);
const problem = find("#sign-in-problem", HTMLElement);
const toggle = find("#sign", HTMLButtonElement);
const RETRY_MS = 2000;
const NEW_LINK = "Run `fleet console` for a new link.";

const codeOfLink = () => new URLSearchParams(location.hash.slice(1)).get("link");

export class Session {
  /** @type {You | null} */
  you = null;
  /** Whether the fleet has refused to let the page in with no credential. */
  isShutOut = false;
  /** Whether the user has asked for the form, although the page may be in without a key. */
  #wantsForm = false;
  /** Why the last credential was dropped. */
  #ending = "";
  #hasLinkNotice = false;
  #linkRetry = 0;

  /**
   * @param {Link} link
   * @param {() => void} onChange
   */
  constructor(link, onChange) {
    this.link = link;
    this.onChange = onChange;
    form.onsubmit = (event) => {
      event.preventDefault();
      const typed = key.value.trim().replace(/^Bearer\s+/i, "");
      form.reset();
      this.#wantsForm = false;
      this.#dropLink();
      this.#connect(typed);
    };
    toggle.onclick = () => this.#toggle();
    addEventListener("hashchange", () => this.start());
  }

  async start(isRetry = false) {
    clearTimeout(this.#linkRetry);
    const code = codeOfLink();
    const result = code && (await useLink(code));
    if (code !== codeOfLink()) return;
    if (result === "unanswered") {
      this.#noteLink("The fleet did not answer, so the link has not signed you in yet. Trying again.");
      this.#linkRetry = setTimeout(() => this.start(true), RETRY_MS);
    } else this.#dropLink();
    if (result === "refused") {
      const why = isRetry
        ? "That link no longer works: an earlier try got through and its answer may have been lost, or it has expired."
        : "That link has been used, or has expired.";
      this.#noteLink(`${why} ${NEW_LINK}`);
    }
    if (typeof result === "object" && result) {
      this.#wantsForm = false;
      this.#connect(result.token, true);
    } else if (!this.you) this.link.open();
  }

  #dropLink() {
    clearTimeout(this.#linkRetry);
    history.replaceState(null, "", location.pathname);
  }

  /** @param {You} you */
  onAdmitted(you) {
    const isAnonymous = you.name === "anonymous";
    if (token() && this.#hasLinkNotice) notify(null);
    if (token()) this.#hasLinkNotice = false;
    if (isFromLink() && you.role !== "admin") {
      this.#noteLink(`The fleet was restarted, so you are no longer its admin. You can still stop it. ${NEW_LINK}`);
    } else if (isAnonymous && token()) {
      this.#noteLink("That key is not valid here: this fleet has no keys. You are in as anonymous.");
    } else if (isAnonymous && this.#ending) {
      this.#noteLink(`${this.#ending} You are in as anonymous.`);
    }
    if (isAnonymous) setToken(null);
    [this.you, this.isShutOut, this.#ending] = [you, false, ""];
    this.#show();
  }

  onRefused() {
    if (token()) {
      const ended = isFromLink() ? `The link's sign-in has expired. ${NEW_LINK}` : "That key is not valid.";
      const wasIn = this.you !== null;
      this.#ending = wasIn ? `You have been signed out. The robots may still be moving. ${ended}` : ended;
      // A fleet with no keys still lets the page in, and then its stop button works.
      return this.#connect(null);
    }
    if (this.you) this.#ending ||= "The fleet now needs a key. The robots may still be moving.";
    [this.you, this.isShutOut] = [null, true];
    this.#show();
  }

  #toggle() {
    this.#wantsForm = !this.#wantsForm;
    if (!token()) return this.#show();
    const wasLive = this.link.isLive;
    if (withdrawCalls() > 0 && !wasLive) {
      notify("Your open calls could not be withdrawn, as there is no connection to the fleet. They may still run.");
    }
    this.#connect(null);
  }

  /** @param {string | null} credential */
  #connect(credential, cameByLink = false) {
    withdrawCalls();
    if (credential) [this.#ending, this.isShutOut] = ["", false];
    setToken(credential, cameByLink);
    this.you = null;
    this.link.open();
    this.#show();
  }

  /** @param {string} text */
  #noteLink(text) {
    notify(text);
    this.#hasLinkNotice = true;
  }

  #show() {
    const [you, wasHidden] = [this.you, form.hidden];
    form.hidden = !this.#wantsForm && !this.isShutOut;
    problem.textContent = this.#ending;
    find("#you", HTMLElement).textContent = you ? `${you.name} · ${you.role}` : "";
    find("main", HTMLElement).hidden = !you || !form.hidden;
    toggle.hidden = !you;
    toggle.textContent = token() ? "Sign out" : form.hidden ? "Sign in" : "Go back";
    if (wasHidden && !form.hidden) key.focus();
    this.onChange();
  }
}
