package control

// A Secret is a credential for the gate to swap in. It has either a Value or a File.
type Secret struct {
	Name        string `json:"name"`
	Placeholder string `json:"placeholder"`
	Value       string `json:"value,omitempty"`
	File        *Entry `json:"file,omitempty"`
}

// An Entry is a name in a directory, with the descriptor that proves the client could reach that directory.
type Entry struct {
	Dir  FileIndex `json:"dir"`
	Name []byte    `json:"name"`
}

// A Withheld file is kept from the command.
type Withheld struct {
	Path []byte `json:"path"` // with no symbolic link
}
