package sitedb

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/tabular"
)

var nameSeparators = strings.NewReplacer(" ", "", "_", "", "-", "")

// match pairs the file's columns with those of a table that exists.
func (j *importJob) match(table *Table) error {
	loose := func(name string) string { return nameSeparators.Replace(strings.ToLower(name)) }
	for _, c := range j.file.Columns {
		target := table.Column(c.Name)
		for i := 0; target == nil && i < len(table.Columns); i++ {
			if loose(table.Columns[i].Name) == loose(c.Name) {
				target = &table.Columns[i]
			}
		}
		if target == nil {
			return fmt.Errorf("table %s has no column %q; it has %s", table.Name, c.Name, strings.Join(columnNames(table.Columns), ", "))
		}
		if slices.Contains(j.result.Columns, *target) {
			return fmt.Errorf("two of the file's columns are for %s", target.Name)
		}
		if err := j.file.Settle(c, target.Affinity == AffinityText); err != nil {
			return err
		}
		if dateTypes.MatchString(target.Type) && (c.Kind == tabular.Integer || c.Kind == tabular.Real) {
			j.file.Notes = append(j.file.Notes, fmt.Sprintf(
				"column %s is %s, but the file has numbers; if they are a spreadsheet's dates, format them as dates before saving", target.Name, target.Type))
		}
		j.result.Columns, j.fits = append(j.result.Columns, *target), append(j.fits, fitTo(*target, c, j.db.Postgres()))
	}
	return nil
}

func valueOf(c *tabular.Cell) Value {
	switch c.Kind {
	case tabular.Integer:
		return Int(c.Int)
	case tabular.Real:
		return Float(c.Float)
	case tabular.Text:
		return Text(c.Text)
	}
	return Value{}
}

var (
	numberTypes  = regexp.MustCompile(`(?i)int|real|floa|doub|num|dec`)
	dateTypes    = regexp.MustCompile(`(?i)date|timestamp`)
	decimalScale = regexp.MustCompile(`^numeric\(\d+,(\d+)\)$`)
	zonedTime    = regexp.MustCompile(`:\d\d(\.\d+)? ?[-+]\d\d(:?\d\d)?$`)
)

// fitTo converts cells for an existing column, refusing those that it would change.
func fitTo(target Column, source *tabular.Column, postgres bool) func(tabular.Cell) (Value, error) {
	numeric := target.Affinity != AffinityText && target.Affinity != AffinityBlob
	onlyNumbers := numeric && numberTypes.MatchString(target.Type) // not DATE or BOOLEAN
	boolean := strings.HasPrefix(FoldName(target.Type), "bool")
	scale := math.MaxInt
	if m := decimalScale.FindStringSubmatch(target.Type); postgres && m != nil {
		scale, _ = strconv.Atoi(m[1])
	}
	return func(cell tabular.Cell) (Value, error) {
		if cell.Kind == tabular.Text && numeric {
			text := strings.TrimSpace(cell.Text)
			if truth := slices.Index([]string{"false", "true"}, FoldName(text)); boolean && truth >= 0 {
				return Int(int64(truth)), nil // as text, both would be false in a WHERE
			}
			_, notNumber := strconv.ParseFloat(text, 64)
			if number, exact := source.Number(text); exact {
				cell = number
			} else if text == "" {
				return Value{}, nil
			} else if onlyNumbers || notNumber == nil {
				return Value{}, fmt.Errorf("column %s is %s, which cannot hold %.40q as it is written", target.Name, target.Type, text)
			}
		}
		v, changes := valueOf(&cell), false
		switch {
		case v.IsNull() && target.NotNull && target.Affinity == AffinityText && source.EmptyIsNull:
			v = Text("")
		case v.kind == KindInt && target.Affinity == AffinityReal && !tabular.FitsFloat(v.Int()):
			changes = true
		case !postgres || v.IsNull():
		case target.Type == "real":
			kept, _ := strconv.ParseFloat(strconv.FormatFloat(v.Float(), 'g', -1, 32), 64)
			changes = kept != v.Float()
		case v.kind == KindFloat:
			_, fraction, _ := strings.Cut(strconv.FormatFloat(v.Float(), 'f', -1, 64), ".")
			changes = len(fraction) > scale
		case target.Type == "date":
			changes = strings.Trim(v.bytes[min(len(v.bytes), len(time.DateOnly)):], "T 0:.Z") != ""
		case strings.HasSuffix(target.Type, "without time zone"):
			changes = strings.Trim(strings.TrimLeft(zonedTime.FindString(v.bytes), ":.0123456789 "), "+-0:") != ""
		}
		if changes {
			return Value{}, fmt.Errorf("column %s is %s, which would change %s", target.Name, target.Type, v.Literal())
		}
		return v, nil
	}
}
