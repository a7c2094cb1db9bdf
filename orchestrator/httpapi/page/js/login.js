// The form for the token.

import { setToken, token } from "./api.js";
import { byId, field, say } from "./dom.js";

/** @param {string} refused */
function complaint(refused) {
  const wrong = "That is not this server's token.";
  if (/["'`‘’“”«»]/.test(refused)) return `${wrong} It has a quotation mark: was that copied with it?`;
  if (/\s/.test(refused)) return `${wrong} It has a space: give only the token itself.`;
  return /[^!-~]/.test(refused) ? `${wrong} It has a character that is not ASCII: was it changed when it was copied?` : wrong;
}

/**
 * Shows the form after a 401, and resolves when there is another token to try.
 * @returns {Promise<void>}
 */
export function askForToken() {
  const [form, input] = [byId("login"), field("token")];
  say("login-error", token() && complaint(token()));
  setToken("");
  form.hidden = false;
  input.focus();
  input.select();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      const given = input.value.trim();
      if (given === "" || /\p{Cc}/u.test(given)) { // which no header can hold
        say("login-error", complaint(input.value));
        return;
      }
      say("login-error", "");
      setToken(given);
      resolve();
    };
  });
}

export function closeLogin() {
  byId("login").hidden = true;
  field("token").value = "";
}
