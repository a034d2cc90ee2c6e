package query_test

import "testing"

func TestASearchOfTheStoreEqualsReadingItAll(t *testing.T) {
	f := newShops(t)
	f.same("searches", f.Run("a", `
		local keys = { "", "5", "50", "A/1", "a", "a/", "a/1", "a/1\0x", "a/10", "a/2", "a_1", "a0", "b'c", "b\255", "~", "é" }
		for i, key in ipairs(keys) do store.put(key, i) end
		agent.checkpoint()
		local found = 0
		local function same(sql, ...)
			local searched = json.encode(fleet.query(sql:gsub("KEY", "key"), ...))
			local whole = json.encode(fleet.query(sql:gsub("KEY", "CAST(key || '' AS TEXT)"), ...))
			assert(searched == whole, sql .. " gave " .. searched .. " and not " .. whole)
			found = found + #searched
		end
		for _, condition in ipairs{
			"KEY = 'a/1'", "KEY = 'b''c'", "KEY = ''", "KEY = 5", "KEY <> 'a'", "KEY = 'A/1' COLLATE NOCASE",
			"KEY > 'a/1'", "KEY <= 'a/1' AND KEY >= '50'", "KEY < ''", "KEY BETWEEN 'a/' AND 'a/2'", "KEY NOT BETWEEN 'a' AND 'b'",
			"KEY IN ('a', '5')", "KEY IN ('a', 5)", "KEY NOT IN ('a')", "KEY = 'a' OR KEY = '~'", "'a' < KEY",
			"KEY GLOB 'a/*'", "KEY GLOB '[ab]*'", "KEY GLOB '~*'", "KEY NOT GLOB 'a*'",
			"KEY LIKE 'a/%'", "KEY LIKE 'A_1'", "KEY LIKE 'é'", "KEY LIKE 'a!_1' ESCAPE '!'", "KEY NOT LIKE 'a%'",
			"KEY = 'a' OR value IN (SELECT value FROM _store s WHERE s._host = 'a' AND KEY = '~')",
		} do
			same("SELECT value FROM _store WHERE _host = 'a' AND (" .. condition .. ") ORDER BY 1")
		end
		same("SELECT _host, value FROM _store WHERE KEY GLOB ? AND KEY > ? ORDER BY 2", "a*", 5)
		same("SELECT value FROM _store WHERE KEY = 'a' UNION SELECT count(*) FROM _store WHERE KEY > 'b' ORDER BY 1")
		return found > 1000`), "true")
}
