package main

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

type serviceCommand struct {
	User    string `help:"The account that owns the host's directory. Default: yours." placeholder:"NAME"`
	Binary  string `help:"Where hostd is installed. Default: this program." placeholder:"PATH"`
	Install bool   `help:"Write /etc/systemd/system/hostd.service in place of standard output."`
}

const installedUnit = "/etc/systemd/system/hostd.service"

// The unit hides neither /home nor /tmp, because a site's own database may be anywhere.
const unitTemplate = `[Unit]
Description=Sojourn host
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
User=%s
ExecStart=%s serve --dir %s
Restart=on-failure
RestartSec=2
TimeoutStartSec=300
LimitNOFILE=65536
NoNewPrivileges=yes
ProtectSystem=full
PrivateDevices=yes
ProtectKernelTunables=yes
ProtectKernelModules=yes
ProtectControlGroups=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictSUIDSGID=yes

[Install]
WantedBy=multi-user.target
`

func (c *serviceCommand) Run(s *session) error {
	me, err := user.Current()
	if err != nil && c.User == "" {
		return fmt.Errorf("%w; give --user", err)
	}
	if c.User == "" {
		c.User = me.Username
	}
	if strings.ContainsAny(c.User, " \t\r\n%\\") {
		return usagef("systemd does not accept the user name %q", c.User)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// systemd expands $ in arguments, but not in the program's path.
	unit := fmt.Sprintf(unitTemplate, c.User, unitWord(cmp.Or(c.Binary, self)), unitWord(strings.ReplaceAll(s.dir, "$", "$$")))
	if !c.Install {
		_, err := fmt.Fprint(s.stdout, unit)
		return err
	}
	if err := os.WriteFile(installedUnit, []byte(unit), 0o644); err != nil {
		return err
	}
	s.notef("Wrote %s.\nNext: systemctl daemon-reload && systemctl enable --now hostd", installedUnit)
	return nil
}

// unitWord quotes one word of a unit's command line. systemd reads C's escapes, which Go's are.
func unitWord(word string) string { return strconv.Quote(strings.ReplaceAll(word, "%", "%%")) }
