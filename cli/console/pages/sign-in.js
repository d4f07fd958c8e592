import { Refusal, forgetToken, get, saveToken } from "../api.js";
import { fill, h } from "../dom.js";

/** @param {(status: import("../api.js").Status) => unknown} signedIn */
export function signInPage(signedIn) {
  const secret = h("input", { type: "password", id: "token", autocomplete: "current-password", required: true });
  const lasting = h("input", { type: "checkbox" });
  const problem = h("p", { class: "problem", role: "alert" });

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    forgetToken();
    saveToken(secret.value.trim(), lasting.checked);
    try {
      signedIn(await get(["status"]));
    } catch (error) {
      forgetToken();
      if (!(error instanceof Refusal)) fill(problem, "The service cannot be reached.");
      else fill(problem, error.status === 401 ? "That is not this service's token." : error.message);
    }
  }

  return h("main", "sign-in",
    h("form", { class: "card", onsubmit },
      h("img", { src: "icon.svg", alt: "" }),
      h("h1", {}, "Sign in to Flyball"),
      h("p", "muted", "The token is ", h("code", {}, "FLYBALL_TOKEN"), ", or in the file that ", h("code", {}, "flyball serve"), " named at its start."),
      h("label", { for: "token" }, "Token"), secret,
      h("label", "check", lasting, "Stay signed in on this device"),
      problem,
      h("button", "button primary", "Sign in")));
}
