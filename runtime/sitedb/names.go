package sitedb

import (
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

// QuoteText renders s as a SQLite string.
func QuoteText(s string) string {
	quoted := "'" + strings.ReplaceAll(s, "'", "''") + "'"
	if strings.Contains(s, "\x00") {
		return "(" + strings.ReplaceAll(quoted, "\x00", "'||char(0)||'") + ")"
	}
	return quoted
}

// QuoteName renders an identifier for SQLite or PostgreSQL.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func quoteNames(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = QuoteName(name)
	}
	return strings.Join(quoted, ", ")
}

// FoldName lowers the ASCII letters of a name, which is how SQLite compares names.
func FoldName(name string) string { return sqltext.Fold(name) }

// NamesAsWritten respells a result's column names in the letter case of the SELECT that asked for
// them, so that one script reads the same keys at sites that spell a column differently.
func NamesAsWritten(sql string, names []string) []string { return sqltext.AsWritten(sql, names) }
