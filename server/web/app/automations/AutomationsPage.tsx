import "./automations.css";

import type { VNode } from "preact";

import { all, useResource } from "../api";
import { useQuery } from "../shell";
import { Button, Heading, Loaded } from "../ui";
import { Automations } from "./Automations";
import { Runs } from "./Runs";
import { Webhooks } from "./Webhooks";

export function AutomationsPage(): VNode {
  const automations = useResource(
    (signal) => all("/v1/automations", { signal }),
    [],
    ["automations", "images", "logins", "secrets", "settings"],
  );
  const [view, setView] = useQuery("view");
  const showsWebhooks = view === "webhooks";
  const known = automations.value ?? [];

  return (
    <>
      <Heading title="Automations" intro="Sessions that start by themselves: on a schedule, an alert or an event.">
        {/* Nothing announces that a file on the host has been put right. */}
        {known.some(({ problems }) => problems.length > 0) && <Button onAct={automations.reload}>Check again</Button>}
      </Heading>
      <Loaded resource={automations}>
        {(loaded) => <Automations automations={loaded} onChange={automations.reload} />}
      </Loaded>
      <section aria-label={showsWebhooks ? "Webhooks" : "Runs"}>
        <div class="automation-views">
          <Button aria-pressed={!showsWebhooks} onAct={() => setView("")}>
            Runs
          </Button>
          <Button aria-pressed={showsWebhooks} onAct={() => setView("webhooks")}>
            Webhooks
          </Button>
        </div>
        {showsWebhooks ? <Webhooks automations={known} /> : <Runs automations={known} />}
      </section>
    </>
  );
}
