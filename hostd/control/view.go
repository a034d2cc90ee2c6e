package control

import "time"

// ViewRequest names a view.
type ViewRequest struct {
	Name string `arg:"" help:"The view's name."`
}

// CreateViewRequest is hostd view create.
type CreateViewRequest struct {
	ViewRequest
	SQL         string        `arg:"" name:"sql" help:"The SELECT whose answer it holds."`
	Every       time.Duration `help:"Take in changes only this often. Default: at once." placeholder:"D"`
	Into        string        `help:"Keep its table in this SQLite file or postgres:// database. Default: DIR/site.db." placeholder:"DATABASE"`
	AcrossHosts bool          `help:"Match the rows of split tables wherever they are."`
	Detach      bool          `help:"Return without waiting for it to be filled."`
}

// SyncViewRequest is hostd view sync, and hostd view verify.
type SyncViewRequest struct {
	ViewRequest
	Timeout time.Duration `help:"Give up after this long. Default: never." placeholder:"D"`
}

// The commands on views.
const (
	CreateView Command[CreateViewRequest] = "view create"
	SyncView   Command[SyncViewRequest]   = "view sync"
	ListViews  Command[Nothing]           = "view list"
	VerifyView Command[SyncViewRequest]   = "view verify"
	DropView   Command[ViewRequest]       = "view drop"
)
