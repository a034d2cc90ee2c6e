package main

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/vm"
)

// showAnswer prints the results in what console.lua sent, or returns its error.
func (c *console) showAnswer(packed []byte) error {
	values, err := vm.Unpack(packed)
	if err != nil || len(values) == 0 {
		return err
	}
	answer, ok := values[0].AsTable()
	if !ok {
		return nil
	}
	c.globals = texts(answer.Field("names"))
	if problem := answer.Field("error"); !problem.IsNil() {
		return errors.New(problem.String())
	}
	var words []string
	for _, result := range elements(answer.Field("results")) {
		if text, ok := result.AsString(); ok {
			words = append(words, text)
		} else if err := c.showRows(elements(result)); err != nil {
			return err
		}
	}
	if len(words) > 0 {
		_, err = c.s.stdout.Write(forScreen([]byte(strings.Join(words, "\t")+"\n"), c.s.screen))
	}
	return err
}

func elements(list vm.Value) (values []vm.Value) {
	if t, ok := list.AsTable(); ok {
		for i := range t.Len() {
			values = append(values, t.Index(i+1))
		}
	}
	return values
}

func texts(list vm.Value) (found []string) {
	for _, value := range elements(list) {
		found = append(found, value.String())
	}
	return found
}

func (c *console) showRows(list []vm.Value) error {
	var rows []*vm.Table
	var columns []string // a NULL leaves no key, so any row may add one
	for _, value := range list {
		if row, ok := value.AsTable(); ok {
			rows = append(rows, row)
			for key := range row.All() {
				if name := key.String(); !slices.Contains(columns, name) {
					columns = append(columns, name)
				}
			}
		}
	}
	t := table.NewWriter(c.s.stdout, c.s.style(c.format), columns...)
	cells := make([]table.Cell, len(columns))
	for _, row := range rows {
		for i, column := range columns {
			cells[i] = luaCell(row.Field(column))
		}
		if err := t.Row(cells...); err != nil {
			return err
		}
	}
	return t.Close()
}

func luaCell(value vm.Value) table.Cell {
	if n, ok := value.AsNumber(); ok {
		if n == math.Trunc(n) && math.Abs(n) <= 1<<53 {
			return table.Int(int64(n))
		}
		return table.Float(n)
	}
	if b, ok := value.AsBool(); ok {
		return table.Bool(b)
	}
	if value.IsNil() {
		return table.Null
	}
	if text, ok := value.AsString(); ok {
		return table.Text(text)
	}
	return table.List(texts(value))
}
