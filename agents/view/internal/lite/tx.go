package lite

import (
	"cmp"
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// EachRow calls fn on each row of a query. The row is valid only during the call.
func EachRow(tx *sitedb.Tx, fn func([]sitedb.Value) error, sql string, args ...sitedb.Value) error {
	rows, err := tx.Query(sql, args...)
	if err != nil {
		return err
	}
	for err == nil && rows.Next() {
		err = fn(rows.Row())
	}
	return cmp.Or(err, rows.Err(), rows.Close())
}

// QueryAll returns the rows of a query.
func QueryAll(tx *sitedb.Tx, sql string, args ...sitedb.Value) (all [][]sitedb.Value, err error) {
	err = EachRow(tx, func(row []sitedb.Value) error {
		all = append(all, slices.Clone(row))
		return nil
	}, sql, args...)
	return all, err
}

// QueryRow runs a query that always gives one row.
func QueryRow(tx *sitedb.Tx, sql string, args ...sitedb.Value) ([]sitedb.Value, error) {
	all, err := QueryAll(tx, sql, args...)
	if err != nil {
		return nil, err
	}
	return all[0], nil
}
