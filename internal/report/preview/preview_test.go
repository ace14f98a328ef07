package preview

import (
	"strings"
	"testing"
	"unicode"
)

const form = "application/x-www-form-urlencoded"

func TestBody(t *testing.T) {
	const parts = "--b\r\nContent-Disposition: form-data; name=\"pwd\"\r\n\r\nhunter2\r\n" +
		"--b\r\nContent-Disposition: form-data; name=\"doc\"; filename=\"a.txt\"\r\n\r\nline\n\r\n--b--\r\n"
	for _, c := range [][3]string{
		{form, "", ""},
		{form, "user%5Bname%5D=Zo%C3%A9+B&user%5Bpassword%5D=hunter%32&go", `user[name]="Zoé B" user[password]=(masked, 7 bytes) go`},
		{form, "note=x+admin%3D0%1b&bad=%zz&pin=", `note="x admin=0\x1b" bad=%zz pin=""`},
		{form, `{"token":"hunter2"}`, `token=(masked, 7 bytes)`},
		{form, `{"token":"&admin=1&"}`, `"{\"token\":\"" admin=1 "\"}"`},
		{"application/json", `{"a":[1.50,{"b":"\u00e9"}],"a":null,"max_tokens":5,"tags":[],"db":{"apiKey":"k3y"}}`,
			`a.0=1.50 a.1.b=é a=null max_tokens=5 tags=(empty) db.apiKey=(masked, 3 bytes)`},
		{"application/json", `{"a":1,"password":"hunt`, `a=1 password…=(masked, 5 bytes)`},
		{"application/json", `{"a":1} rest`, `a=1 …=rest`},
		{"application/json", `{}`, `{}`},
		{"multipart/form-data; boundary=b", parts, `pwd=(masked, 7 bytes) (file a.txt) doc="line\n"`},
		{"multipart/form-data", "no parts", `"no parts"`},
		{"text/plain", "a b\xff", `"a b\xff"`},
	} {
		if got := Body(c[0], []byte(c[1]), false); got != c[2] {
			t.Errorf("%s\n got %s\nwant %s", c[1], got, c[2])
		}
	}
}

func TestURL(t *testing.T) {
	if got := URL("https://a.test/x?q=a%20b&access_token=abc"); got != "https://a.test/x?q=a%20b&access_token=(masked, 3 bytes)" {
		t.Error(got)
	}
}

func FuzzBody(f *testing.F) {
	f.Add(form, "a=%0a&password=x")
	f.Add("application/json", `{"`+strings.Repeat("k", 4000)+`":[1,2,3,{"a":[]}]}`)
	f.Fuzz(func(t *testing.T, kind, body string) {
		got := Body(kind, []byte(body), false)
		if len(got) > maxText+20 || strings.ContainsFunc(got, unicode.IsControl) || (got == "") != (body == "") {
			t.Errorf("got %q", got)
		}
	})
}
