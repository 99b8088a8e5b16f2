/** A file's changed lines. Each can be commented on, which adds to the prompt that is being written. */

import type { VNode } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { useDraft } from "../shell";
import { Button, counted, Form, TextArea } from "../ui";
import { type Line, linesOf, placeOf, promptAbout, visible } from "./lines";

const LINES_AT_ONCE = 2000;
const MAX_LINE_CHARACTERS = 5000;
const SIGNS = { added: "+", removed: "−", same: " ", note: " " };

/** A comment that is being written. It keeps its line, since the file may change meanwhile. */
interface Comment {
  line: Line;
  text: string;
}

interface DiffLinesProps {
  session: string;
  path: string;
  hunks: string;
  onPrompt: ((text: string) => void) | undefined;
}

export function DiffLines({ session, path, hunks, onPrompt }: DiffLinesProps): VNode {
  const element = useRef<HTMLDivElement>(null);
  const lines = useMemo(() => linesOf(hunks), [hunks]);
  const [shown, setShown] = useState(LINES_AT_ONCE);
  const [comment, setComment] = useDraft<Comment | undefined>(`comment ${session} ${path}`, undefined);
  const canComment = Boolean(onPrompt);

  // Typing a comment makes none of these again.
  const rows = useMemo(() => {
    const first = lines.findIndex(({ kind }) => kind !== "note");
    return lines
      .slice(0, shown)
      .map((line, index) => (
        <Row key={index} line={line} index={index} canComment={canComment} isFirst={index === first} />
      ));
  }, [lines, shown, canComment]);

  const buttonAt = (index: number) => element.current?.querySelector<HTMLElement>(`[data-line="${index}"]`);
  const indexOf = ({ target }: Event): number => Number((target as HTMLElement).dataset.line);
  const begin = (event: MouseEvent): void => {
    const line = lines[indexOf(event)];
    if (line) setComment({ line, text: comment?.text ?? "" });
  };
  // A file is one stop for the Tab key, and the arrow keys walk its lines.
  const walk = (event: KeyboardEvent): void => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || Number.isNaN(indexOf(event))) return;
    event.preventDefault();
    [1, 2, 3]
      .map((distance) => buttonAt(indexOf(event) + distance * step))
      .find(Boolean)
      ?.focus();
  };

  const commented = comment ? lines.findIndex((line) => isSame(line, comment.line)) : -1;
  const form = comment && onPrompt && (
    <CommentForm
      key="comment"
      comment={comment}
      onChange={(text) => setComment({ ...comment, text })}
      onAdd={() => {
        setComment(undefined);
        onPrompt(promptAbout(path, comment.line, comment.text));
      }}
      onCancel={() => {
        setComment(undefined);
        buttonAt(commented)?.focus();
      }}
    />
  );
  return (
    <div ref={element} class="changes-lines" onClick={begin} onKeyDown={walk}>
      {[...rows.slice(0, commented + 1), form, ...rows.slice(commented + 1)]}
      {lines.length > shown && (
        <Button class="more" small onAct={() => setShown(shown + LINES_AT_ONCE)}>
          Show more of {counted(lines.length, "line")}
        </Button>
      )}
    </div>
  );
}

function isSame(left: Line, right: Line): boolean {
  return left.oldNumber === right.oldNumber && left.newNumber === right.newNumber && left.text === right.text;
}

interface RowProps {
  line: Line;
  index: number;
  canComment: boolean;
  isFirst: boolean;
}

/** The numbers and the sign are drawn by CSS, so that selecting lines copies only their text. */
function Row({ line, index, canComment, isFirst }: RowProps): VNode {
  const numbers = { class: "changes-numbers", "data-old": line.oldNumber, "data-new": line.newNumber };
  const cut = line.text.length - MAX_LINE_CHARACTERS;
  return (
    <div class={`changes-line ${line.kind === "note" ? "hunk" : line.kind}`}>
      {canComment && line.kind !== "note" ? (
        <button
          {...numbers}
          type="button"
          data-line={index}
          tabIndex={isFirst ? 0 : -1}
          title={`Comment on ${placeOf(line)}`}
          aria-label={`Comment on ${placeOf(line)}`}
        />
      ) : (
        <span {...numbers} />
      )}
      <span class="changes-text" data-sign={SIGNS[line.kind]}>
        {visible(line.text.slice(0, MAX_LINE_CHARACTERS))}
        {cut > 0 && <i class="muted"> and {counted(cut, "more character")}</i>}
      </span>
    </div>
  );
}

interface CommentFormProps {
  comment: Comment;
  onChange: (text: string) => void;
  onAdd: () => void;
  onCancel: () => void;
}

function CommentForm({ comment: { line, text }, onChange, onAdd, onCancel }: CommentFormProps): VNode {
  const element = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    // A comment that comes back as a draft must not take the focus from elsewhere.
    const isClicked = element.current?.parentElement?.matches(":focus-within, :hover");
    if (!isClicked) return;
    element.current?.querySelector("textarea")?.focus();
    element.current?.scrollIntoView({ block: "nearest" });
  }, [line]);
  const onKeyDown = (event: KeyboardEvent): void => {
    if (!(event.target instanceof HTMLTextAreaElement) || event.isComposing) return;
    if (event.key === "Escape" && !text) onCancel();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    event.target.form?.requestSubmit();
  };
  return (
    <div ref={element} class="changes-comment" onKeyDown={onKeyDown}>
      <Form verb="Add to the prompt" onSubmit={onAdd} onCancel={onCancel}>
        <TextArea label={`About ${placeOf(line)}`} rows={2} required value={text} onChange={onChange} />
      </Form>
    </div>
  );
}
