/** An amount with its unit, such as "$1.24". One below a tenth keeps two digits, so that it never looks like nothing. */
export function money(amount: number, currency: string): string {
  const isSmall = amount > 0 && amount < 0.1;
  const digits = isSmall ? { minimumSignificantDigits: 2, maximumSignificantDigits: 2 } : {};
  return new Intl.NumberFormat("en", { style: "currency", currency, ...digits }).format(amount);
}
