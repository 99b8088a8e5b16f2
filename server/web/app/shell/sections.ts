/** Every page, and who has it. */

import type { ComponentType } from "preact";

import { AuditPage } from "../admin/AuditPage";
import { HostsPage } from "../admin/HostsPage";
import { PeoplePage } from "../admin/PeoplePage";
import { VmsPage } from "../admin/VmsPage";
import type { Api } from "../api";
import { AutomationsPage } from "../automations/AutomationsPage";
import { ImagePage } from "../images/ImagePage";
import { ImagesPage } from "../images/ImagesPage";
import { MemoriesPage } from "../memories/MemoriesPage";
import { OverviewPage } from "../overview/OverviewPage";
import { SecretsPage } from "../secrets/SecretsPage";
import { SessionPage } from "../sessions/SessionPage";
import { SessionsPage } from "../sessions/SessionsPage";

export interface Section {
  /** In lower case, it is the first part of the address. */
  name: string;
  /** `g` and then this key goes there. */
  key: string;
  list: ComponentType;
  /** The page at `#/SECTION/ID`. */
  one?: ComponentType<{ id: string }>;
  isForAdmins?: boolean;
}

export const SECTIONS: Section[] = [
  { name: "Sessions", key: "s", list: SessionsPage, one: SessionPage },
  { name: "Images", key: "i", list: ImagesPage, one: ImagePage },
  { name: "Secrets", key: "e", list: SecretsPage },
  { name: "Automations", key: "a", list: AutomationsPage, isForAdmins: true },
  { name: "Memories", key: "m", list: MemoriesPage },
  { name: "VMs", key: "v", list: VmsPage },
  { name: "People", key: "p", list: PeoplePage, isForAdmins: true },
  { name: "Hosts", key: "h", list: HostsPage, isForAdmins: true },
  { name: "Audit", key: "u", list: AuditPage, isForAdmins: true },
  { name: "Overview", key: "o", list: OverviewPage, isForAdmins: true },
];

export function pathOf(section: Section): string {
  return section.name.toLowerCase();
}

export function sectionsFor(me: Api["Identity"]): Section[] {
  return SECTIONS.filter((section) => me.admin || !section.isForAdmins);
}
