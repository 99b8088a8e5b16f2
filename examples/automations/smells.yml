# Semgrep rules against the ways in which generated code gets past a failure without solving it.
rules:
  - id: swallowed-exception
    languages: [python]
    severity: ERROR
    message: This hides every failure. Catch the one that you expect, or let it through.
    pattern-either:
      - pattern: |
          try:
              ...
          except:
              pass
      - pattern: |
          try:
              ...
          except Exception:
              pass
  - id: empty-catch
    languages: [javascript, typescript]
    severity: ERROR
    message: This hides every failure. Handle it, or let it through.
    pattern-either:
      - pattern: try { ... } catch ($ERROR) {}
      - pattern: $PROMISE.catch(() => {})
  - id: assertion-that-cannot-fail
    languages: [python]
    severity: ERROR
    message: This passes whatever the code does. Assert the result.
    pattern-either:
      - pattern: assert $SAME == $SAME
      - pattern-regex: (?m)^\s*assert (True|.* or True)\s*$
  - id: skipped-test
    languages: [javascript, typescript]
    severity: ERROR
    message: This turns tests off. Fix the code or the test.
    patterns:
      - pattern: $TEST.$MODE(...)
      - metavariable-regex: { metavariable: $TEST, regex: ^(it|test|describe)$ }
      - metavariable-regex: { metavariable: $MODE, regex: ^(skip|only)$ }
  - id: cast-to-any
    languages: [typescript]
    severity: ERROR
    message: This silences the type checker. Give the value its real type.
    pattern: $VALUE as any
  - id: certificate-not-checked
    languages: [python]
    severity: ERROR
    message: This accepts any server. Trust the right authority instead.
    pattern: $CALL(..., verify=False, ...)
  - id: placeholder
    languages: [regex]
    severity: ERROR
    message: This stands for code that was not written. Write it, or say in your answer what is missing.
    paths:
      include: ["*.py", "*.js", "*.jsx", "*.ts", "*.tsx", "*.go", "*.rs", "*.java", "*.rb"]
    pattern-regex: (?i)(#|//)\s*(\.\.\.\s*(rest of|existing code)|in a real (implementation|app)|your (code|logic) here)
