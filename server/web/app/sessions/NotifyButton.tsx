import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { Button, notify } from "../ui";

/** Asks for the browser's notifications. It is there only while the browser would ask. */
export function NotifyButton(): VNode | null {
  const [permission, setPermission] = useState(() =>
    isSecureContext && "Notification" in window ? Notification.permission : "denied",
  );
  if (permission !== "default") return null;
  const ask = async (): Promise<void> => {
    const answer = await Notification.requestPermission();
    setPermission(answer);
    if (answer === "granted")
      notify("While a tab of rewarm is open, you are told when one of your turns ends or asks.");
    if (answer === "denied")
      notify("The browser blocks notifications. The tab's title still counts the turns that end.");
  };
  return <Button onAct={ask}>Notify me</Button>;
}
