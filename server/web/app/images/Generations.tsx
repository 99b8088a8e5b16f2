import type { VNode } from "preact";

import { type Api, post } from "../api";
import { useMe } from "../shell";
import { Badge, Button, bytes, ConfirmButton, duration, Section, Table, Time } from "../ui";
import type { ActionProps } from "./ImageActions";

type Generation = Api["GenerationInfo"];

interface GenerationsProps extends ActionProps {
  image: Api["ImageInfo"];
  onLog: (generation: string) => void;
}

export function Generations({ entry, image, onLog, onChange }: GenerationsProps): VNode {
  const mayRollBack = useMe().admin && !entry.running;
  const rollBack = (generation: number): Promise<void> =>
    post("/v1/images/{image}/rollback", { path: { image: `${image.name}@${generation}` } }).then(onChange);

  const numberCell = ({ generation }: Generation): VNode => (
    <>
      {generation} {generation === image.generation && <Badge tone="good">Current</Badge>}
    </>
  );
  const actionsCell = ({ generation }: Generation): VNode => (
    <>
      {mayRollBack && generation < image.generation && (
        <ConfirmButton
          small
          aria-label={`Roll back to generation ${generation}`}
          question={`Roll back to generation ${generation}?`}
          detail="New VMs start from it, and scheduled builds wait until you release it."
          verb="Roll back"
          onAct={() => rollBack(generation)}
        >
          Roll back
        </ConfirmButton>
      )}
      <Button small aria-label={`Log of generation ${generation}`} onAct={() => onLog(String(generation))}>
        Log
      </Button>
    </>
  );
  return (
    <Section title="Generations">
      <Table
        label="Generations"
        rows={image.generations.toReversed()}
        rowKey={({ generation }) => generation}
        columns={[
          { name: "Generation", cell: numberCell },
          { name: "Commit", cell: ({ commit }) => <code>{commit.slice(0, 8)}</code> },
          { name: "Built", cell: ({ created }) => <Time at={created} /> },
          {
            name: "Took",
            cell: ({ build_ms, incremental }) =>
              `${duration(build_ms)}, ${incremental ? "incremental" : "from the base"}`,
          },
          { name: "Added", kind: "number", cell: ({ added_bytes }) => bytes(added_bytes) },
          { name: "Actions", kind: "actions", cell: actionsCell },
        ]}
      />
      <details>
        <summary>
          The recipe of generation {image.generation} ({image.recipe_origin})
        </summary>
        <pre class="card build-log" tabIndex={0}>
          {image.recipe}
        </pre>
      </details>
    </Section>
  );
}
