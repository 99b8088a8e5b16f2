/** Which providers have a key, and which models are offered. */

import { type Api, get, type Resource, useResource } from "../api";

export type Setup = Api["ModelSetup"];

export const PROVIDER_NAMES: Record<Api["Provider"], string> = {
  anthropic: "Anthropic",
  openai: "OpenAI or compatible",
};

export function useModelSetup(): Resource<Setup> {
  return useResource(() => get("/v1/model-setup"), [], ["secrets", "settings"]);
}

export function hasKey({ stored, is_unreadable, is_in_environment }: Api["ProviderInfo"]): boolean {
  return stored ? !is_unreadable : is_in_environment;
}

export function defaultModel(setup: Setup): string | undefined {
  return setup.configured_default ?? setup.offered[0];
}

/** Whether a model has a key, or a server of its own in config.toml. */
export function isUsable(setup: Setup, model: string): boolean {
  const provider = setup.providers.find((each) => model.startsWith(`${each.provider}/`));
  return setup.self_contained.includes(model) || (provider !== undefined && hasKey(provider));
}
