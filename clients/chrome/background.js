/** Starts the picker, and opens a window of our own for what it picks. The page never sees the token or the prompt. */

chrome.action.onClicked.addListener(({ id }) => {
  if (id !== undefined) void chrome.scripting.executeScript({ target: { tabId: id }, files: ["picker.js"] });
});

chrome.runtime.onMessage.addListener((/** @type {Picked} */ picked, { tab }) => {
  if (tab) void compose(picked, tab.windowId);
});

/** @param {Picked} picked @param {number} windowId @returns {Promise<void>} */
async function compose(picked, windowId) {
  const screenshot = await chrome.tabs.captureVisibleTab(windowId, { format: "jpeg", quality: 90 });
  await chrome.storage.session.set({ picked, screenshot });
  await chrome.windows.create({ url: "compose.html", type: "popup", width: 520, height: 720 });
}
