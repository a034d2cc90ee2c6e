package tabular

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The orders in which a date may give its day and month.
const (
	dayFirst = iota
	monthFirst
)

// date is a cell in ISO 8601, as read in each order; "" where that is impossible.
type date [2]string

var (
	datePattern = regexp.MustCompile(`^(\d{1,4}|[A-Za-z]{3,9})\.?([-/. ])(\d{1,2}|[A-Za-z]{3,9})(?:[-/. ]|[.,] )(\d{4}|\d{1,2})` +
		`(?:,? +(\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?))?$`)
	clockLayouts = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM"}
)

func isISO(s string) bool {
	return len(s) >= 10 && s[4] == '-' && s[7] == '-' && digitsAt(s, 0) == 4 && digitsAt(s, 5) == 7 && digitsAt(s, 8) == 10
}

// parseDate reads a date with a four-digit year, and perhaps a time.
func parseDate(s string) (d date, ok bool) {
	if isISO(s) {
		return date{s, s}, true
	}
	m := datePattern.FindStringSubmatch(s)
	if m == nil {
		return date{}, false
	}
	first, separator, second, last, clock := m[1], m[2], m[3], m[4], m[5]
	named := func(s string) bool { return s[0] > '9' }
	switch {
	case len(first) == 4 && !named(first) && len(last) <= 2:
		d[dayFirst] = spell(first, second, last, clock)
		d[monthFirst] = d[dayFirst]
	case len(last) != 4 || separator == " " && !named(first) && !named(second):
	case named(first):
		d[dayFirst] = spell(last, first, second, clock)
		d[monthFirst] = d[dayFirst]
	case named(second) || separator == ".": // nobody puts the month first with dots
		d[dayFirst] = spell(last, second, first, clock)
		d[monthFirst] = d[dayFirst]
	default:
		d = date{spell(last, second, first, clock), spell(last, first, second, clock)}
	}
	return d, d != date{}
}

// recentDates saves parsing: the dates in a column repeat.
type recentDates map[string]date

const maxRecentDates = 4096

func (recent *recentDates) parse(s string) date {
	d, known := (*recent)[s]
	if !known {
		if *recent == nil || len(*recent) == maxRecentDates {
			*recent = recentDates{}
		}
		s = strings.Clone(s) // not to keep the chunk that it was cut from
		d, _ = parseDate(s)
		(*recent)[s] = d
	}
	return d
}

var months = strings.Fields("january february march april may june july august september october november december")

func spell(year, month, day, clock string) string {
	y, _ := strconv.Atoi(year)
	d, _ := strconv.Atoi(day)
	m, err := strconv.Atoi(month)
	if err != nil {
		m = 1 + slices.IndexFunc(months, func(name string) bool { return strings.HasPrefix(name, strings.ToLower(month)) })
	}
	t := time.Date(y, time.Month(m), d, 0, 0, 0, 0, time.UTC)
	if y < 1000 || t.Day() != d || int(t.Month()) != m {
		return ""
	}
	if clock == "" {
		return t.Format(time.DateOnly)
	}
	for _, layout := range clockLayouts {
		if c, err := time.Parse(layout, strings.ToUpper(strings.ReplaceAll(clock, " ", ""))); err == nil {
			return t.Format(time.DateOnly) + c.Format(" 15:04:05.999999999")
		}
	}
	return ""
}
