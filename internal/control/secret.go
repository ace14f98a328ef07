package control

// A Secret is a credential for the gate to swap in. It has either a Value or a File.
type Secret struct {
	Name        string `json:"name"`
	Placeholder string `json:"placeholder"`
	Value       string `json:"value,omitempty"`
	File        *Entry `json:"file,omitempty"`
	Login       *Login `json:"login,omitempty"` // File holds Claude Code's sign-in, and Placeholder stands for its access token
}

// Login is what else the wall's copy of a sign-in says.
type Login struct {
	Refresh   string `json:"refresh"` // the refresh token's placeholder
	ExpiresAt int64  `json:"expires_at"`
}

// An Entry is a name in a directory, with the descriptor that proves the client could reach that directory.
type Entry struct {
	Dir  FileIndex `json:"dir"`
	Name []byte    `json:"name"`
}

// A Withheld file is kept from the command.
type Withheld struct {
	Path []byte `json:"path"` // with no symbolic link
	// Copy is shown in its place. The command may change it, and add files beside it, for as long as the wall lasts.
	Copy []byte   `json:"copy,omitempty"`
	Omit []string `json:"omit,omitempty"` // patterns for the files beside it that are left out too
	Make []string `json:"make,omitempty"` // directories beside it that must outlast the wall
}
