// What `stat` and `readdir` tell of an entry, and the numbers of node:fs.

import { Date, Object, round } from "../../builtins.js";

export const constants = {
  F_OK: 0, R_OK: 4, W_OK: 2, X_OK: 1, COPYFILE_EXCL: 1,
  O_RDONLY: 0, O_WRONLY: 1, O_RDWR: 2, O_CREAT: 0o100, O_EXCL: 0o200, O_TRUNC: 0o1000, O_APPEND: 0o2000,
  S_IFMT: 0o170000, S_IFREG: 0o100000, S_IFDIR: 0o40000, S_IFLNK: 0o120000,
  S_IFCHR: 0o20000, S_IFBLK: 0o60000, S_IFIFO: 0o10000, S_IFSOCK: 0o140000,
};

class Entry {
  #kind;

  /** @param {number} mode */
  constructor(mode) {
    this.#kind = mode & constants.S_IFMT;
  }

  isFile() {
    return this.#kind === constants.S_IFREG;
  }

  isDirectory() {
    return this.#kind === constants.S_IFDIR;
  }

  isSymbolicLink() {
    return this.#kind === constants.S_IFLNK;
  }

  isCharacterDevice() {
    return this.#kind === constants.S_IFCHR;
  }

  isBlockDevice() {
    return this.#kind === constants.S_IFBLK;
  }

  isFIFO() {
    return this.#kind === constants.S_IFIFO;
  }

  isSocket() {
    return this.#kind === constants.S_IFSOCK;
  }
}

export class Stats extends Entry {
  /** @param {Record<string, number>} numbers */
  constructor(numbers) {
    super(numbers.mode);
    Object.assign(this, numbers);
    for (const time of ["atime", "mtime", "ctime", "birthtime"]) Object.assign(this, { [time]: new Date(round(numbers[`${time}Ms`])) });
  }
}

export class Dirent extends Entry {
  /**
   * @param {string} name
   * @param {string} folder
   * @param {number} mode
   */
  constructor(name, folder, mode) {
    super(mode);
    this.name = name;
    this.parentPath = folder;
    this.path = folder;
  }
}
