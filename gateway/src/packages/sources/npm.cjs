// Prints where the user's npm installs from, as the JSON of `Sources`. It takes npm's main script.
// `npm config` withholds tokens, so this loads the settings as npm itself does.
const load = require('node:module').createRequire(process.argv.pop())
const Npm = load('../lib/npm.js')
const loginFor = load('npm-registry-fetch/lib/auth.js')

const { config } = new Npm()
config.load().then(() => {
  const options = config.flat
  const indexes = Object.entries(options).flatMap(([key, url]) => {
    const match = /^(?:(@[^:]+):)?registry$/.exec(key)
    if (!match) return []
    const { token, auth } = loginFor(url.replace(/\/?$/, '/'), options)
    const authorization = token ? `Bearer ${token}` : auth ? `Basic ${auth}` : null
    return [{ url, scope: match[1], authorization }]
  })
  const hosts = indexes.map(({ url }) => new URL(url).host)
  const sources = {
    indexes,
    proxy: options.httpsProxy || options.proxy || null,
    noProxy: [options.noProxy].flat().join(',') || null,
    authorities: [options.ca ?? []].flat().join('\n'),
    authorityFile: [process.env.NODE_EXTRA_CA_CERTS].find(load('node:fs').existsSync),
    uncheckedHosts: options.strictSSL === false ? hosts : [],
  }
  console.log(JSON.stringify(sources))
})
