package vm

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"
)

func openOS(l *Library) {
	l.registerAll("os.", map[string]Func{
		"time": osTime, "date": osDate, "setlocale": osSetLocale,
		"clock":    func(c *Call) error { return c.giveOne(number(c.m.clock().Seconds())) },
		"difftime": binary(func(x, y float64) float64 { return x - y }),
	})
}

func osSetLocale(c *Call) error {
	if name, err := c.stringOr(1, ""); err != nil || name != "" && name != "C" && name != "POSIX" {
		return cmp.Or(err, c.giveOne(Nil))
	}
	return c.giveOne(String("C"))
}

func osTime(c *Call) error {
	now := c.m.now()
	if c.Arg(1).IsNil() {
		return c.giveOne(number(float64(now.Unix())))
	}
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	parts := [...]int{3: 12, 5: 0}
	for i, name := range [...]string{"day", "month", "year", "hour", "min", "sec"} {
		c.m.payForText(t.Field(name))
		if n, ok := t.Field(name).toNumber(); ok && math.Abs(n) <= math.MaxInt32 {
			parts[i] = int(n)
		} else if ok {
			return c.giveOne(Nil)
		} else if i < 3 {
			return fmt.Errorf("field '%s' missing in date table", name)
		}
	}
	at := time.Date(parts[2], time.Month(parts[1]), parts[0], parts[3], parts[4], parts[5], 0, now.Location())
	return c.giveOne(number(float64(at.Unix())))
}

func osDate(c *Call) error {
	format, err := c.stringOr(1, "%c")
	if err != nil {
		return err
	}
	now := c.m.now()
	seconds, err := c.integerOr(2, int(now.Unix()))
	if err != nil {
		return err
	}
	at := time.Unix(int64(seconds), 0).In(now.Location())
	if rest, universal := strings.CutPrefix(format, "!"); universal {
		format, at = rest, at.In(time.FixedZone("GMT", 0))
	}
	if strings.HasPrefix(format, "*t") {
		return c.Return(dateTable(at).Value())
	}
	const longestPart = 32
	size := len(format) + longestPart*strings.Count(format, "%")
	text, err := c.m.buffer(size)
	if err != nil {
		return err
	}
	c.Spend(size / 4)
	return c.giveOne(c.m.finishText(appendDate(text, format, at)))
}

func dateTable(at time.Time) *Table {
	t := NewTable(0, 9)
	values := [...]int{at.Year(), int(at.Month()), at.Day(), at.Hour(), at.Minute(), at.Second(), int(at.Weekday()) + 1, at.YearDay()}
	for i, name := range [...]string{"year", "month", "day", "hour", "min", "sec", "wday", "yday"} {
		t.SetField(name, integer(values[i]))
	}
	t.SetField("isdst", Bool(at.IsDST()))
	return t
}

var dateLayouts = map[byte]string{
	'a': "Mon", 'A': "Monday", 'b': "Jan", 'h': "Jan", 'B': "January", 'c': time.ANSIC, 'd': "02", 'D': "01/02/06",
	'e': "_2", 'F': time.DateOnly, 'H': "15", 'I': "03", 'j': "002", 'm': "01", 'M': "04", 'n': "\n", 'p': "PM",
	'r': "03:04:05 PM", 'R': "15:04", 'S': "05", 't': "\t", 'T': time.TimeOnly, 'x': "01/02/06", 'X': time.TimeOnly,
	'y': "06", 'Y': "2006", 'z': "-0700", 'Z': "MST", '%': "%",
}

// appendDate is C's strftime.
func appendDate(text []byte, format string, at time.Time) []byte {
	for {
		plain, rest, _ := strings.Cut(format, "%")
		if rest == "" {
			return append(text, format...)
		}
		text, format = append(text, plain...), rest[1:]
		if layout, known := dateLayouts[rest[0]]; known {
			text = at.AppendFormat(text, layout)
			continue
		}
		year, week := at.ISOWeek()
		sinceSunday := int(at.Weekday())
		sinceMonday := (sinceSunday + 6) % 7
		switch letter := rest[0]; letter {
		case 'C':
			text = fmt.Appendf(text, "%02d", at.Year()/100)
		case 'G':
			text = fmt.Append(text, year)
		case 'g':
			text = fmt.Appendf(text, "%02d", year%100)
		case 's':
			text = fmt.Append(text, at.Unix())
		case 'u':
			text = fmt.Append(text, sinceMonday+1)
		case 'w':
			text = fmt.Append(text, sinceSunday)
		case 'U':
			text = fmt.Appendf(text, "%02d", (at.YearDay()+6-sinceSunday)/7)
		case 'V':
			text = fmt.Appendf(text, "%02d", week)
		case 'W':
			text = fmt.Appendf(text, "%02d", (at.YearDay()+6-sinceMonday)/7)
		default:
			text = append(text, '%', letter)
		}
	}
}
