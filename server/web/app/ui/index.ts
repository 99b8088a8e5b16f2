/** What every page may use. */

export { type Act, type Action, newKey, useAction, useLocalError } from "./action";
export { Badge, type Tone } from "./Badge";
export { Button } from "./Button";
export { classes } from "./classes";
export { ConfirmButton, Dialog, FormDialog } from "./Dialog";
export { Checkbox, type Choice, Select, TextArea, TextField } from "./fields";
export { Form } from "./Form";
export { bytes, counted, duration, relativeTime, repositoryName, share } from "./format";
export { Menu } from "./Menu";
export { notify, showError } from "./notices";
export { OutwardLink } from "./OutwardLink";
export { Empty, Heading, Loaded, Section, ShowMore, useTitle } from "./page";
export { Message, Problem } from "./Problem";
export { Store, useStore } from "./store";
export { type Column, Table } from "./Table";
export { Time, useNow } from "./Time";
