/** The page for a browser that is not signed in. */

import { get, post } from "./api.js";
import { fill, h } from "./dom.js";

/** @param {string} forge @returns {string} */
export function signInLink(forge) {
  return `/auth/forges/${encodeURIComponent(forge)}?${new URLSearchParams({ page: location.hash.slice(1) })}`;
}

/** @returns {Promise<void>} */
export async function signInPage() {
  /** @type {{forges: string[], refusal: string | null}} */
  const { forges, refusal } = await get("/auth/methods");
  const problem = h("p", { class: "problem", role: "alert" }, refusal);
  const token = h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    post("/auth/token", { token: token.value }).then(
      () => location.reload(),
      (error) => fill(problem, error.message),
    );
  };
  const through = (/** @type {string} */ name) => h("a", { class: "button primary", href: signInLink(name) }, `Continue with ${name}`);
  const form = h(
    "form",
    { class: "card sign-in", submit },
    h("img", { src: "/app/icon.svg", alt: "" }),
    h("h1", {}, "Sign in to rewarm"),
    forges.map(through),
    h("label", { for: "token" }, forges.length ? "Or use a token" : "Token"),
    token,
    h("button", { class: forges.length ? "" : "primary" }, "Sign in"),
    problem,
    h("p", { class: "muted" }, "An admin makes one with ", h("code", {}, "rewarm token create NAME"), "."),
  );
  fill(document.body, h("main", { class: "alone" }, form));
  token.focus();
}
