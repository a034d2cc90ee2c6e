package plan

import (
	"slices"
	"strconv"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
)

const (
	// alwaysSmall rows are worth sending whatever they are to be joined with.
	alwaysSmall = 1000
	// An unfiltered table's keys may well match every row, so they must be this much fewer.
	unfilteredKeyRatio = 10
	// A probe succeeds if it finds at most this share of the rows it hopes to spare.
	probeShare = 0.1
	// A scan beats look-ups through an index once they would reach this share of the rows.
	scanShare = 0.1
)

// A limit is the size past which a bet is lost.
type limit struct {
	bet  bet
	rows int64
}

// An input is a table that the manager makes from earlier results and sends with a subquery.
type input struct {
	limit
	table    *sqlast.Table
	query    *local
	distinct bool
	lookup   []int   // the columns by which the sites search it
	fewRows  float64 // up to which the sites do better to start a join from it
}

func (c *compiler) newInput(b bet, to *part) *input {
	in := &input{
		limit: limit{b, int64(max(alwaysSmall, to.size.base/float64(to.place.tasks())))},
		table: &sqlast.Table{Name: "_sent" + strconv.Itoa(len(c.inputs)+1)},
	}
	c.inputs[in.table] = in
	return in
}

// fetched returns a SELECT of those values of each row of source, provided that
// the manager can run it before the merge; else nil.
func (j *join) fetched(source *sqlast.Source, values ...*sqlast.Expr) *sqlast.Select {
	if j.fragments[source.Table] == nil && (source.Select == nil || j.partOf(source) != nil || !j.isPlanned(source.Select)) {
		return nil
	}
	again := &sqlast.Source{Table: source.Table, Select: source.Select}
	s := &sqlast.Select{From: []*sqlast.Source{again}}
	for _, value := range values {
		output := sqlast.Output{Expr: value.Replace(func(e *sqlast.Expr) *sqlast.Expr {
			if e.Op == sqlast.Column {
				return again.Column(e.Index)
			}
			return nil
		})}
		if value.Op == sqlast.Column {
			output.Name = value.Name()
		}
		s.Outputs = append(s.Outputs, output)
	}
	if !j.storable(s, usage{}) {
		return nil
	}
	return s
}

// isPlanned reports whether s needs only fragments, and gives the same rows each time.
func (c *compiler) isPlanned(s *sqlast.Select) bool {
	planned := true
	s.Visit(sqlast.Visitor{Source: func(source *sqlast.Source) { planned = planned && c.baseScan(source) == nil }})
	return planned && selfContained(s)
}

// A match is an equality between a part's rows and some that were fetched before.
type match struct {
	own  *sqlast.Expr
	from *sqlast.Source
	keys *sqlast.Select
	size estimate
	bet  bet
}

// matches returns, for each source whose keys are worth sending to p, one equality with it.
func (j *join) matches(p *part) (found []match) {
	list := j.conditions(p)
	if list == nil {
		return nil
	}
	for _, e := range *list {
		if e.Op != sqlast.Infix || e.Text != "=" {
			continue
		}
		for side, own := range e.Args {
			other := e.Args[1-side]
			from := j.keySource(other)
			if from == nil || own.Op == sqlast.Vector || own.IsHost() || own.Sources() == nil ||
				own.Contains((*sqlast.Expr).MayFail) || !j.canEvaluate(own, p) ||
				j.query.Collated && other.Traits().Collation != "" && own.Traits().Collation != other.Traits().Collation {
				continue
			}
			m := match{own: own, from: from, keys: j.fetched(from, other)}
			if m.keys == nil || slices.ContainsFunc(found, func(earlier match) bool { return earlier.from == m.from }) {
				continue
			}
			m.size, m.bet = j.estimateSource(m.from), bet{Keys, [2]int{j.scans[p.members[0]].ordinal, j.ordinal(m.from)}}
			cost := m.size.rows * float64(p.place.tasks())
			if !m.size.isFiltered() {
				cost *= unfilteredKeyRatio
			}
			if j.mayBet(m.bet) && cost <= j.estimatePart(p).rows {
				found = append(found, m)
			}
		}
	}
	return found
}

// keySource returns the one source whose rows give every value of e but NULL, or nil.
func (j *join) keySource(e *sqlast.Expr) *sqlast.Source {
	if e.Op == sqlast.Column {
		return e.Source
	}
	// An expression could make something of an outer join's row of NULLs.
	sources := e.Sources()
	if len(sources) != 1 || !slices.Contains(j.s.From, sources[0]) || sources[0].Join != sqlast.Inner || j.s.KeepsUnmatchedRight() ||
		e.Contains(func(node *sqlast.Expr) bool { return node.MayFail() || node.IsVolatile() }) {
		return nil
	}
	return sources[0]
}

func (c *compiler) ordinal(source *sqlast.Source) int {
	if f := c.fragments[source.Table]; f != nil {
		return f.origin
	}
	return c.scans[source].ordinal
}

// reducedSize estimates p once it is reduced by the keys that are known.
func (j *join) reducedSize(p *part) estimate {
	if p.probe != nil {
		return p.size
	}
	size := j.estimatePart(p)
	for _, m := range j.matches(p) {
		if size.rows *= m.size.rows / m.size.base; isKey(m.own) {
			size.rows = min(size.rows, m.size.rows)
		}
	}
	size.rows = max(size.rows, 1)
	return size
}

// reduceByKeys has p's sites drop the rows that match nothing on a smaller side.
// The equality itself stays in the merge.
func (j *join) reduceByKeys(p *part) {
	for _, m := range j.matches(p) {
		in := j.newInput(m.bet, p)
		in.query, in.distinct, in.lookup = j.local(j.detach(m.keys, in.table, false)), true, []int{0}
		p.where = append(p.where, &sqlast.Expr{Op: sqlast.In, Text: "IN", Args: []*sqlast.Expr{m.own}, Select: m.keys})
	}
}

// betOnFilter tries a filtered part first, if the smallest by estimate is too
// large to fetch lightly: estimates of filters are guesses. The sites send
// nothing if they find many rows, so a lost bet costs little but a round.
func (j *join) betOnFilter() {
	if len(j.parts) < 2 {
		return
	}
	smallest := j.parts[0]
	for _, p := range j.parts {
		if p.size.rows < smallest.size.rows {
			smallest = p
		}
	}
	spared := smallest.size.rows
	if spared*probeShare < alwaysSmall {
		return
	}
	for _, p := range j.parts {
		b := bet{Keys, [2]int{j.scans[p.members[0]].ordinal, -1}}
		if p != smallest && p.size.isFiltered() && j.mayBet(b) && j.equates(smallest, p) {
			p.probe = &limit{b, int64(spared * probeShare / float64(p.place.tasks()))}
			p.size.rows = spared * probeShare / float64(smallest.place.tasks())
			return
		}
	}
}

// distrustCount has the sites check a table that is fetched first only because it
// was small when it was counted. That may have been long ago.
func (j *join) distrustCount(p *part) {
	if len(p.members) > 1 || p.probe != nil {
		return
	}
	source := p.members[0]
	if b := j.countBet(source); source.Table.Kind != sqlast.Single && 0 < source.Table.Rows && source.Table.Rows < assumedRows && j.mayBet(b) {
		p.probe = &limit{b, max(alwaysSmall, 2*source.Table.Rows)}
	}
}

func (c *compiler) countBet(source *sqlast.Source) bet {
	return bet{Keys, [2]int{c.scans[source].ordinal, -2}}
}

// equates reports whether p's rows must equal, in some column, those of other.
func (j *join) equates(p, other *part) bool {
	list := j.conditions(p)
	return list != nil && slices.ContainsFunc(*list, func(e *sqlast.Expr) bool {
		return e.Op == sqlast.Infix && e.Text == "=" && slices.ContainsFunc(e.Sources(), p.has) && slices.ContainsFunc(e.Sources(), other.has)
	})
}

// shipRest sends everything else in the FROM to the sites of its largest part,
// if that is small and the sites can then summarize the whole join.
func (j *join) shipRest(p *part) bool {
	s, b := j.s, bet{Ship, [2]int{j.selects[j.s], -1}}
	summarizes := j.uses(TopK) && s.Limit != nil && !s.HasWindow() || j.uses(Distinct) && s.Distinct
	if s.Aggregate {
		summarizes = j.uses(Aggregates) && j.canFold(func(*sqlast.Expr) bool { return true })
	}
	if !j.mayBet(b) || !summarizes || j.isOptional(p) || s.KeepsUnmatchedRight() || p.probe != nil {
		return false
	}
	others := slices.DeleteFunc(slices.Clone(s.From), p.has)
	whole := &part{members: slices.Concat(p.members, others), place: p.place}
	if len(others) == 0 || !all(s.Where, func(e *sqlast.Expr) bool { return j.canEvaluate(e, whole) }) {
		return false
	}
	queries, rows := make([]*sqlast.Select, len(others)), 0.0
	for i, source := range others {
		queries[i], rows = j.fetched(source, allColumns(source)...), rows+j.estimateSource(source).rows
		if queries[i] == nil || !all(source.On, func(e *sqlast.Expr) bool { return j.canEvaluate(e, whole) }) {
			return false
		}
	}
	if rows*float64(p.place.tasks()) > j.estimatePart(p).rows {
		return false
	}
	for i, source := range others {
		in := j.newInput(b, p)
		in.query, in.fewRows = j.local(j.detach(queries[i], in.table, false)), scanShare*j.estimateSource(source).base
		// What is left of queries[i] scans the input, and imitates the columns it replaces.
		scan, columns := queries[i].From[0], queries[i].Outputs
		scan.Join, scan.On = source.Join, source.On
		s.From[slices.Index(s.From, source)], others[i] = scan, scan
		s.Replace(func(e *sqlast.Expr) *sqlast.Expr {
			if e.Op == sqlast.Column && e.Source == source {
				return columns[e.Index].Expr
			}
			return nil
		})
	}
	// Each is searched by what links it to those before it, starting from p.
	for waiting := slices.Clone(others); len(waiting) > 0; {
		known := func(source *sqlast.Source) bool { return !slices.Contains(waiting, source) }
		link := func(source *sqlast.Source) []int { return searchOf(source, s, known).equal }
		at := max(0, slices.IndexFunc(waiting, func(source *sqlast.Source) bool { return link(source) != nil }))
		j.inputs[waiting[at].Table].lookup = link(waiting[at])
		waiting = slices.Delete(waiting, at, at+1)
	}
	p.members = append(p.members, others...)
	j.takeConditions(p)
	return true
}

func allColumns(source *sqlast.Source) (columns []*sqlast.Expr) {
	count := 0
	if source.Table != nil {
		count = len(source.Table.Columns)
	} else if source.Select != nil {
		count = len(source.Select.Outputs)
	}
	for i := range count {
		columns = append(columns, source.Column(i))
	}
	return columns
}

// shipSubqueries lets p's sites test a condition whose subqueries need other
// sites' rows, by answering those first.
func (j *join) shipSubqueries(condition *sqlast.Expr, p *part) bool {
	if condition.Sources() == nil || !p.reads(condition) || condition.Contains((*sqlast.Expr).IsVolatile) {
		return false
	}
	var remote []*sqlast.Expr
	condition.Visit(sqlast.Visitor{
		Select: func(*sqlast.Select) bool { return false },
		Expr: func(e *sqlast.Expr) bool {
			if e.Select != nil && !j.available(asExpr(e.Select), p) {
				remote = append(remote, e)
			}
			return true
		},
	})
	p.size = j.estimatePart(p)
	betOn := func(e *sqlast.Expr) bet { return bet{Ship, [2]int{j.selects[e.Select], 0}} }
	if !j.uses(Joins) || !all(remote, func(e *sqlast.Expr) bool {
		small := e.Op != sqlast.In || j.estimateSelect(e.Select).rows*float64(p.place.tasks()) <= p.size.rows
		return j.mayBet(betOn(e)) && small && selfContained(e.Select) && j.storable(e.Select, usage{})
	}) {
		return false
	}
	for _, e := range remote {
		in := j.newInput(betOn(e), p)
		moved := *e
		moved.Select = j.detach(e.Select, in.table, false)
		j.selects[moved.Select] = j.selects[e.Select]
		j.planSubquery(&moved)
		in.query, in.distinct = j.local(moved.Select), e.Op == sqlast.In
	}
	return true
}
