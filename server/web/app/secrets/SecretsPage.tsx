import type { VNode } from "preact";

import { useMe } from "../shell";
import { Heading, Loaded, Section } from "../ui";
import { ForgeAccounts } from "./ForgeAccounts";
import { useModelSetup } from "./model-setup";
import { AddModel, Models } from "./Models";
import { Providers } from "./Providers";
import { RepositorySecrets } from "./RepositorySecrets";

function ModelSection(): VNode {
  const setup = useModelSetup();
  return (
    <Section title="Models" actions={setup.value && <AddModel setup={setup.value} onChange={setup.reload} />}>
      <Loaded resource={setup}>
        {(value) => (
          <>
            <Providers setup={value} onChange={setup.reload} />
            <Models setup={value} onChange={setup.reload} />
          </>
        )}
      </Loaded>
    </Section>
  );
}

export function SecretsPage(): VNode {
  const { admin } = useMe();
  return (
    <>
      <Heading title="Secrets" intro="Keys and tokens. A value can be replaced or removed, and is never shown again." />
      {admin && <ModelSection />}
      {admin && <RepositorySecrets />}
      <ForgeAccounts />
    </>
  );
}
