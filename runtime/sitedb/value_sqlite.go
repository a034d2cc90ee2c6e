package sitedb

import (
	"fmt"

	"github.com/ncruces/go-sqlite3"
)

// Bind sets a parameter, counted from 1, to v.
func (v Value) Bind(s *sqlite3.Stmt, param int) error {
	switch v.kind {
	case KindInt:
		return s.BindInt64(param, v.Int())
	case KindFloat:
		return s.BindFloat(param, v.Float())
	case KindText:
		return s.BindText(param, v.bytes)
	case KindBlob:
		return s.BindBlob(param, v.Blob())
	}
	return s.BindNull(param)
}

// BindAll sets the first parameters of s to args.
func BindAll(s *sqlite3.Stmt, args []Value) error {
	for i, v := range args {
		if err := v.Bind(s, i+1); err != nil {
			return err
		}
	}
	return nil
}

// bindExactly is BindAll for SQL that a user wrote, who may have miscounted.
func bindExactly(s *sqlite3.Stmt, args []Value) error {
	if want := s.BindCount(); want != len(args) {
		return fmt.Errorf("the statement has %d parameters, but %d values were given", want, len(args))
	}
	return BindAll(s, args)
}

// ColumnValue copies a column, counted from 0, of the current row.
func ColumnValue(s *sqlite3.Stmt, col int) Value { return ArgValue(s.ColumnValue(col)) }

// ArgValue copies an argument of a SQL function.
func ArgValue(v sqlite3.Value) Value {
	switch v.Type() {
	case sqlite3.INTEGER:
		return Int(v.Int64())
	case sqlite3.FLOAT:
		return Float(v.Float())
	case sqlite3.TEXT:
		return Text(v.Text())
	case sqlite3.BLOB:
		return Blob(v.RawBlob())
	}
	return Value{}
}

// Result makes v the result of a SQL function.
func (v Value) Result(ctx sqlite3.Context) {
	switch v.kind {
	case KindInt:
		ctx.ResultInt64(v.Int())
	case KindFloat:
		ctx.ResultFloat(v.Float())
	case KindText:
		ctx.ResultText(v.bytes)
	case KindBlob:
		ctx.ResultBlob(v.Blob())
	default:
		ctx.ResultNull()
	}
}
