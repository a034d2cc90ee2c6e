package control

// HotRequest chooses rows of the query table.
type HotRequest struct {
	Limit      int  `default:"50" help:"List at most this many; 0 is all."`
	Subqueries bool `help:"List the subqueries sent to sites, in place of whole queries."`
}

// Hot lists the query table, the most frequent first.
const Hot Command[HotRequest] = "hot"
